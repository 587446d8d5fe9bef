ctl_sources += files(
  'bench.c', 'commands.c', 'copies.c', 'crew.c', 'flow.c', 'histogram.c', 'rig.c', 'survey.c',
  'parts/copy.c', 'parts/drain.c', 'parts/gather.c', 'parts/gpus.c', 'parts/latency.c',
  'parts/mapped.c',
  'report/json.c', 'report/report.c', 'report/svg.c', 'report/table.c')
