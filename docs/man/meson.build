scdoc = find_program('scdoc', native: true, required: false)
if not scdoc.found() or not meson.can_run_host_binaries()
  subdir_done()
endif

expand = find_program('expand.py')
# Each page, and what expand.py fills it in from.
pages = {
  'gpustagectl.1': gpustagectl,
  'gpustage.3': files('../../client/lib/gpustage.h'),
  'gpustage.conf.5': files('../configuration.md', '../sources.md', '../rdma.md'),
  'gpustaged.8': gpustaged,
}
foreach page, inputs : pages
  source = custom_target(input: page + '.scd', output: page + '.full.scd', capture: true,
                         command: [expand, '@INPUT@', inputs])
  custom_target(input: source, output: page, command: scdoc, feed: true, capture: true,
                install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[-1])
endforeach
