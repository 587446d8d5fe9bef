cuda_sources += files(
  'belt.c', 'check.c', 'chunk.c', 'contest.c', 'cursor.c', 'engine.c', 'hot.c', 'job.c',
  'launch.c', 'link.c', 'on_stream.c', 'pack.c', 'plan.c', 'pool.c', 'room.c', 'scratch.c',
  'tray.c', 'twins.c', 'windows.c')
kernels += {'move': files('move.cu')}
