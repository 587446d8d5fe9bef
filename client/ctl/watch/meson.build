ctl_sources += files('commands.c', 'figures.c', 'health.c', 'status.c', 'watch.c')
