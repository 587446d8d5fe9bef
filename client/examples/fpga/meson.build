executable('fpga', 'fpga.c', 'simulated.c', dependencies: [gpustage, threads])
