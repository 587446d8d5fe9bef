proto_sources += files(
  'address.c', 'assembler.c', 'format.c', 'formula.c', 'history.c', 'pages.c', 'suspects.c')
