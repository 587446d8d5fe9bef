foreach name : ['test_engine', 'test_engine_rules']
  executable(name, name + '.c', dependencies: test_support)
endforeach
