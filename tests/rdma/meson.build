executable('pages', 'pages.c', dependencies: client)
executable('peers', 'peers.c', dependencies: [client, verbs])
shared_module('other_nic', 'other_nic.c', include_directories: top, name_prefix: '',
              dependencies: dependency('libibverbs'), override_options: 'b_sanitize=none')
executable('test_laps', 'test_laps.c', dependencies: [test_support, daemon])
