client_sources = files(
  'call.c', 'connection.c',
  'feed/order.c', 'feed/producer.c', 'feed/reader.c', 'feed/run_copy.c', 'feed/tie.c')
client_dependencies = [cuda, cc.find_library('nng', has_headers: 'nng/nng.h')]
subdir('transfer')

client_library = static_library('client', client_sources, implicit_include_directories: false,
                                dependencies: client_dependencies)
# For our own programs, which use cuda/ beside the library and must share one copy of it.
client = declare_dependency(link_with: client_library, dependencies: client_dependencies)
