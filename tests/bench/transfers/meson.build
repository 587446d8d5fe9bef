executable('bench_transfers', 'beside_feed.c', 'choices.c', 'copies.c', 'cpu_limits.c', 'gathers.c',
           'graph.c', 'main.c', 'growth.c', 'scene.c', 'timing.c', 'workload.c', dependencies: bench)
# The program finds these two beside itself.
configure_file(input: 'torch_gather.py', output: 'torch_gather.py', copy: true)
if nvcc.found()
  custom_target(input: 'baselines.cu', output: 'baselines.so', depfile: 'baselines.d',
                command: nvcc_command + ['-shared', '-Xcompiler', '-fPIC', '@INPUT@', '-o', '@OUTPUT@'],
                build_by_default: true)
endif
