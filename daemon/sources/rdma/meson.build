# gpustagectl shares these. They are not part of `proto`, so that libgpustage needs no verbs.
verbs_dependencies = [proto, dependency('libibverbs'), dependency('librdmacm')]
verbs = declare_dependency(
  link_with: static_library(
    'verbs',
    files('../../../proto/rdma_address.c', '../../../proto/rdma_link.c',
          '../../../proto/rdma_queue.c'),
    implicit_include_directories: false, dependencies: verbs_dependencies),
  dependencies: verbs_dependencies)

daemon_sources += files('config.c', 'laps.c', 'region.c', 'reliable.c', 'resume.c', 'source.c',
                        'unreliable.c')
daemon_dependencies += verbs
