foreach name : ['survivor', 'test_bad_input', 'test_buffers']
  executable(name, name + '.c', dependencies: test_support)
endforeach

trials = files('trials.c')
executable('test_properties', 'test_properties.c', trials, dependencies: test_support)

foreach name : ['test_belt', 'test_engine', 'test_engine_contest', 'test_engine_rules']
  executable(name, name + '.c', dependencies: test_support)
endforeach
