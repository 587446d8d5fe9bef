daemon_sources += files(
  'device.c', 'source.c', 'worker.c', 'udp/batch.c', 'udp/port.c', 'udp/senders.c', 'udp/udp.c')
subdir('rdma')
