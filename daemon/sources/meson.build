daemon_sources += files('source.c')
subdir('rdma')
