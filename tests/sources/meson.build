foreach name : ['test_assembler', 'test_formula', 'print_pages']
  executable(name, name + '.c', dependencies: test_support)
endforeach
