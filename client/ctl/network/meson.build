ctl_sources += files('commands.c')
ctl_sources += files('capture.c', 'capture_reader.c', 'capture_sink.c', 'fragments.c', 'frame.c')
ctl_dependencies += dependency('libpcap')
ctl_sources += files('rdma_sender.c', 'send.c', 'send_udp.c')
ctl_dependencies += verbs
