# Each tests/AREA/fuzz_NAME.c is a libFuzzer target. tests/fuzz/run sets up the build that links
# them. Other builds only compile them, so that they cannot rot.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')
wrapped_by = {'fuzz_control': ['-Wl,--wrap=feeds_add', '-Wl,--wrap=feeds_remove']}

targets = []
foreach source : run_command('sh', '-c', 'cd "$0" && ls ../*/fuzz_*.c', meson.current_source_dir(),
                             check: true).stdout().split()
  name = import('fs').stem(source)
  if fuzzing
    targets += executable(
      name, source, 'offline.c', dependencies: [daemon, ctl],
      link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=getaddrinfo'] + wrapped_by.get(name, []))
  else
    targets += static_library(name, source, 'offline.c', dependencies: [daemon, ctl])
  endif
endforeach
alias_target('fuzzers', targets)
