executable('test_pattern', 'test_pattern.c', dependencies: test_support)
executable('test_formats', 'test_formats.c', dependencies: [test_support, ctl])
executable('scripted_producer', 'scripted_producer.c', dependencies: client)
shared_module('faulty_disk', 'faulty_disk.c', name_prefix: '',
              override_options: ['b_sanitize=none'])
