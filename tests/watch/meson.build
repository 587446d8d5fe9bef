executable('print_figures', 'print_figures.c', dependencies: ctl)
shared_library('nvidia-ml', 'fake_nvml.c', soversion: 1, override_options: 'b_sanitize=none',
               c_args: '-Wno-missing-prototypes')
