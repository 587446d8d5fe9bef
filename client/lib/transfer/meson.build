client_sources += files('buffer.c', 'portions.c', 'queue.c', 'staging.c', 'submit.c')
client_sources += files('stream.c')
