ctl_sources += files('commands.c', 'load.c', 'npy.c', 'order.c', 'passage.c', 'save.c')
