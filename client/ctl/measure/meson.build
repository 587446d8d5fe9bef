ctl_sources += files('commands.c', 'copies.c', 'crew.c', 'flow.c', 'histogram.c', 'rig.c')
