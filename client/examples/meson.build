executable('producer', 'producer.c', dependencies: gpustage)

# nvcc links this one, and knows nothing of a sanitizer's or coverage's libraries.
if nvcc.found() and get_option('b_sanitize') == 'none' and not get_option('b_coverage')
  custom_target(
    input: 'reader.cu', output: 'reader', depfile: 'reader.d', depends: libgpustage,
    build_by_default: true,
    command: nvcc_command + ['-I', meson.project_source_root() / 'client/lib', '@INPUT@',
                             '-L', meson.project_build_root(), '-lgpustage',
                             '-Xlinker', '-rpath=$ORIGIN/../..', '-o', '@OUTPUT@'])
endif

subdir('fpga')
