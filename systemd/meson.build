prefix = get_option('prefix')
config_dir = prefix / get_option('sysconfdir') / 'gpustage'
# systemd looks here under both /usr and /usr/local.
unit_dir = prefix / 'lib/systemd/system'

units = {
  'gpustaged.service': ['gpustage daemon', 'gpustage.conf', 'gpustage'],
  'gpustaged@.service': ['gpustage daemon %i', '%i.conf', 'gpustage-%i'],
}
foreach name, unit : units
  configure_file(input: 'gpustaged.service.in', output: name, install_dir: unit_dir,
                 configuration: {
                   'description': unit[0],
                   'config': config_dir / unit[1],
                   'directory': unit[2],
                   'bindir': prefix / get_option('bindir'),
                   'docdir': prefix / get_option('datadir') / 'doc/gpustage',
                 })
endforeach
install_data('gpustage-devices.service', install_dir: unit_dir)
install_data('gpustage.sysusers', rename: 'gpustage.conf', install_dir: prefix / 'lib/sysusers.d')
install_subdir(meson.project_source_root() / 'docs', strip_directory: true,
               exclude_directories: ['man'], install_dir: get_option('datadir') / 'doc/gpustage')
meson.add_install_script('install-config', meson.current_source_dir() / 'gpustage.conf', config_dir)
