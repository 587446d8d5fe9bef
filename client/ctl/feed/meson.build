ctl_sources += files(
  'commands.c', 'dada.c', 'dump.c', 'format.c', 'generate.c', 'manage.c', 'moment.c',
  'producing.c', 'reading.c', 'record.c', 'recording.c', 'releaser.c', 'replay.c', 'verify.c')
