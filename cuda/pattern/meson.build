cuda_sources += files('pattern.c')
kernels += {'pattern': files('pattern.cu')}
