foreach name : ['survivor', 'test_bad_input', 'test_buffers', 'test_properties']
  executable(name, name + '.c', dependencies: test_support)
endforeach

foreach name : ['test_engine', 'test_engine_rules']
  executable(name, name + '.c', dependencies: test_support)
endforeach
