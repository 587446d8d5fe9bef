cuda_sources += files('load.c')
kernels += {'load': files('load.cu')}
