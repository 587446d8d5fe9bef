/*
 * Adds up the bytes of one run with a kernel, where they lie in the ring.
 *
 *     nvcc reader.cu $(pkg-config --cflags --libs gpustage) -o reader
 *     ./reader adc0
 */
#include <gpustage.h>
#include <stdio.h>
#include <stdlib.h>

static void quit(const char *cause) {
    fprintf(stderr, "reader: %s\n", cause);
    exit(1);
}

static int check(int result) {
    if (result < 0)
        quit(gpustage_error());
    return result;
}

static void check(cudaError_t result) {
    if (result != cudaSuccess)
        quit(cudaGetErrorString(result));
}

static __global__ void add_up(const unsigned char *data, size_t size, unsigned long long *total) {
    unsigned long long sum = 0;

    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x)
        sum += data[i];
    atomicAdd(total, sum);
}

int main(int argc, char **argv) {
    gpustage *connection;
    gpustage_reader *reader;
    gpustage_window window;
    cudaStream_t stream;
    unsigned long long *total, sum;
    size_t bytes = 0;
    unsigned flags = 0;

    if (argc != 2)
        quit("give the name of a feed");
    check(gpustage_connect(NULL, &connection));
    check(cudaSetDevice(check(gpustage_gpu_index(connection))));
    check(cudaStreamCreate(&stream));
    check(cudaMalloc(&total, sizeof *total));
    check(cudaMemsetAsync(total, 0, sizeof *total, stream));
    check(gpustage_reader_open(connection, argv[1], NULL, 0, &reader));

    while (!(flags & GPUSTAGE_WINDOW_LAST)) {
        check(gpustage_reader_acquire_some(reader, 1, 256, GPUSTAGE_FOREVER, &window));
        add_up<<<128, 256, 0, stream>>>((const unsigned char *)window.data, window.size, total);
        check(cudaGetLastError());
        bytes += window.size;
        flags |= window.flags;
        /* The pages go back when the kernel has ended. Meanwhile we queue the next one. */
        check(gpustage_reader_release(reader, &window, window.pages, stream));
    }

    check(cudaStreamSynchronize(stream));
    check(cudaMemcpy(&sum, total, sizeof sum, cudaMemcpyDeviceToHost));
    check(gpustage_reader_close(reader));
    gpustage_disconnect(connection);
    printf("%zu bytes add up to %llu\n", bytes, sum);
    if (flags & (GPUSTAGE_WINDOW_GAP | GPUSTAGE_WINDOW_ABORTED))
        quit("part of the run is missing");
    return 0;
}
