cuda_sources = files(
  'device.c', 'host.c', 'memfd.c', 'memory.c', 'pci.c', 'pin.c', 'pinned.c',
  'drain/choose.c', 'drain/drain.c', 'drain/leg.c', 'drain/probe.c', 'drain/resident.c',
  'drain/spurt.c')
cuda_dependencies = [proto, cc.find_library('numa'), cc.find_library('dl')]
# Each NAME.cu becomes a fatbin that IMAGE(NAME) gives.
kernels = {'resident': files('drain/resident.cu')}
subdir('load')
subdir('pattern')
subdir('transfer')

if nvcc.found()
  toolkit = import('fs').parent(import('fs').parent(
    run_command('realpath', nvcc.full_path(), check: true).stdout().strip()))
  if import('fs').is_file(toolkit / 'include/cuda.h')
    cuda_dependencies += declare_dependency(compile_args: ['-isystem', toolkit / 'include'])
  endif

  nvcc_command = [nvcc, '-O3', '-std=c++17', '-lineinfo', '-I', meson.project_source_root(),
                  '-MD', '-MF', '@DEPFILE@']
  if get_option('werror')
    nvcc_command += ['-Werror', 'all-warnings']
  endif
  foreach arch : get_option('gpu_archs')
    nvcc_command += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
  endforeach
  nvcc_command += '-gencode=arch=compute_@0@,code=compute_@0@'.format(get_option('gpu_archs')[-1])

  bin2c = find_program(toolkit / 'bin/bin2c', 'bin2c')
  foreach name, source : kernels
    fatbin = custom_target(input: source, output: name + '.fatbin', depfile: name + '.fatbin.d',
                           command: nvcc_command + ['-fatbin', '@INPUT@', '-o', '@OUTPUT@'])
    cuda_sources += custom_target(
      input: fatbin, output: name + '_image.c', capture: true,
      command: [bin2c, '--const', '--type', 'longlong', '--name', name + '_image', '@INPUT@'])
  endforeach
  cuda_sources += files('driver.c', 'gpu.c', 'gpu_open.c')
endif

cuda = declare_dependency(
  link_with: static_library('device', cuda_sources, implicit_include_directories: false,
                            dependencies: cuda_dependencies),
  dependencies: cuda_dependencies)
