ctl_sources += files(
  'commands.c', 'exposition.c', 'figures.c', 'health.c', 'metrics.c', 'rows.c', 'status.c',
  'watch.c',
  'doctor/bus.c', 'doctor/doctor.c', 'doctor/exam.c', 'doctor/gpu.c', 'doctor/host.c',
  'doctor/nvml.c',
  'top/draw.c', 'top/top.c', 'top/views.c')
ctl_dependencies += [dependency('libevent_core'), dependency('libevent_extra'),
                     dependency('ncursesw')]
