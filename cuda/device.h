/*
 * The device: a GPU through the CUDA driver, or `host`, which keeps "GPU" memory in memfds and runs
 * each stream on a thread. Everything above this interface is the same code for both.
 *
 * All calls are thread-safe. On CUDA they work in the GPU's primary context, which the CUDA runtime
 * uses too, and leave the calling thread's current context as it was.
 */
#pragma once

#include "proto/word.h"

/* On CUDA these are CUstream, CUevent and CUfunction, so a caller's own stream can be passed. */
struct stream;
struct marker;
struct function;

struct memory;

struct device {
    const struct device_ops *ops;
    bool is_host;
    char id[48]; /* "host", or "GPU-" and the UUID */
    char name[128];
    char pci_address[16];
    int index;     /* as this process's CUDA counts; -1 for host */
    int numa_node; /* -1 if unknown */
    unsigned sms;
    bool mps;
    size_t granularity; /* GPU memory comes in multiples of this */
    uint64_t link_rate; /* bytes a second that the link carries at best, each way */
    word_t quiet_wanted, residents;
    const word_t *feeds_flowing; /* counts them, in whichever process; may be NULL */
};

/* A kernel: its name in a fatbin, and its twin for `host`, which does the whole grid's work. */
struct kernel {
    const void *image;
    const char *name;
    void (*on_host)(const void *arguments, unsigned blocks);
    bool resident; /* it stays, so others must be able to share its SMs */
};

/* The fatbin that the build makes of NAME.cu. Declare it with DECLARE_IMAGE(NAME). */
#define DECLARE_IMAGE(name) extern const unsigned long long name##_image[]
#if HAVE_CUDA
#define IMAGE(name) name##_image
#else
#define IMAGE(name) NULL
#endif

/* A kernel takes one argument: a struct, by value. */
struct launch {
    struct function *function;
    unsigned blocks, threads;
    const void *arguments;
    size_t arguments_size;
};

/* `rows` pieces of `width` bytes, each a pitch after the last. With one row, pitches are unused. */
struct copy {
    void *to;
    const void *from;
    size_t width, rows, to_pitch, from_pitch;
};

/* Host memory may be pinned in pieces that end at multiples of this. No copy may span two. */
#define PIN_PIECE (32 * MIB)

/* What lies at an address. */
struct location {
    bool on_gpu;
    void *on_device; /* for host memory: where kernels reach it, or NULL if it is not pinned */
};

/* What an implementation provides. Callers use the functions below and in memory.h. */
struct device_ops {
    void (*close)(struct device *);
    int (*prepare_drains)(struct device *);
    int (*synchronize)(struct device *);
    int (*memory_left)(struct device *, uint64_t *free, uint64_t *total);
    int (*gpu_create)(struct memory *); /* sets fd, then maps */
    int (*gpu_map)(struct memory *);
    void (*gpu_unmap)(struct memory *);
    int (*dma_buf)(const struct memory *);
    int (*pin)(struct device *, void *host, size_t size, bool read_only, void **on_device);
    void (*unpin)(struct device *, void *host);
    int (*locate)(struct device *, const void *, size_t size, struct location *);
    int (*flush_remote_writes)(struct device *);
    int (*load)(struct device *, const struct kernel *, struct function **);
    int (*stream_create)(struct device *, struct stream **);
    void (*stream_free)(struct device *, struct stream *);
    int (*stream_check_live)(struct device *, struct stream *);
    int (*stream_done)(struct device *, struct stream *);
    int (*stream_wait)(struct device *, struct stream *);
    int (*copy)(struct device *, struct stream *, const struct copy *);
    int (*zero)(struct device *, struct stream *, void *to, size_t size);
    int (*store)(struct device *, struct stream *, word_t *on_device, uint64_t value);
    int (*launch)(struct device *, struct stream *, const struct launch *);
    int (*follow)(struct device *, struct stream *, struct marker *);
    int (*marker_create)(struct device *, struct marker **);
    void (*marker_free)(struct device *, struct marker *);
    int (*marker_record)(struct device *, struct marker *, struct stream *);
    int (*marker_done)(struct device *, struct marker *);
    int (*marker_wait)(struct device *, struct marker *);
};

int cuda_device_open(const char *which, struct device **);
int host_device_open(struct device **);

/* `which` is an index, a UUID or "host". A GPU that is missing is an error, never `host`. */
int device_open(const char *which, struct device **);
/* Fails if `which` could name no device on any machine. */
int device_check_name(const char *which);
void device_close(struct device *);
DEFINE_AUTO(struct device, device_close)

/*
 * For the process that drains feeds, before it pins anything. From then on, neither pinning nor a
 * new stream keeps another thread's copies waiting. Loading a kernel does, so load them early.
 * After a failure the device works as before.
 */
static inline int device_prepare_drains(struct device *device) {
    return device->ops->prepare_drains(device);
}

/* While they do, all other work leaves room for the drain. */
static inline bool device_feeds_flow(const struct device *device) {
    return device->feeds_flowing && word_load(device->feeds_flowing);
}

/*
 * Mapping, unmapping, freeing and loading may wait for every running kernel, so they happen in a
 * quiet spell, in which no resident kernel runs. A resident kernel's owner calls resident_begin()
 * before the launch and resident_end() after the kernel has ended, and ends it soon after
 * device_wants_quiet() turns true. The calls in this folder ask for quiet by themselves.
 */
void device_quiet_begin(struct device *);
void device_quiet_end(struct device *);
bool device_resident_begin(struct device *);
void device_resident_end(struct device *);

static inline bool device_wants_quiet(const struct device *device) {
    return word_load(&device->quiet_wanted) != 0;
}

/* Loads a kernel now, so that its first launch does not. It stays until the device is closed. */
int device_load(struct device *, const struct kernel *, struct function **);

/* Pins host memory, and gives the address at which kernels and stream_store() reach it. */
int device_pin(struct device *, void *host, size_t size, bool read_only, void **on_device);
void device_unpin(struct device *, void *host);

/*
 * Looks up a caller's memory, and fails if it is another GPU's or ends too soon. `host` cannot tell
 * one kind from another, and leaves `location` as the caller has set it.
 */
static inline int device_locate(struct device *device, const void *pointer, size_t size,
                                struct location *location) {
    return device->ops->locate(device, pointer, size, location);
}

/* Waits for all of this process's work on the device. */
static inline int device_synchronize(struct device *device) {
    return device->ops->synchronize(device);
}

static inline int device_memory_left(struct device *device, uint64_t *free, uint64_t *total) {
    return device->ops->memory_left(device, free, total);
}

/* Makes what a NIC or an FPGA has written to GPU memory visible to work that is already running. */
static inline int device_flush_remote_writes(struct device *device) {
    return device->ops->flush_remote_writes(device);
}

static inline int stream_create(struct device *device, struct stream **stream) {
    return device->ops->stream_create(device, stream);
}

/* Waits for the stream's work first. */
static inline void stream_free(struct device *device, struct stream *stream) {
    if (stream)
        device->ops->stream_free(device, stream);
}

/* Fails if a caller's stream records a graph, and so would not run its work now. */
static inline int stream_check_live(struct device *device, struct stream *stream) {
    return device->ops->stream_check_live(device, stream);
}

/* Returns 1 if all its work has ended, 0 if not, or the error that ended it. */
static inline int stream_done(struct device *device, struct stream *stream) {
    return device->ops->stream_done(device, stream);
}

static inline int stream_wait(struct device *device, struct stream *stream) {
    return device->ops->stream_wait(device, stream);
}

/* Copies in any direction. Host memory is named by its host address. */
static inline int stream_copy(struct device *device, struct stream *stream, void *to,
                              const void *from, size_t size) {
    return device->ops->copy(device, stream, &(struct copy){to, from, size, 1});
}

static inline bool copy_is_contiguous(const struct copy *copy) {
    return copy->rows <= 1 || (copy->to_pitch == copy->width && copy->from_pitch == copy->width);
}

static inline int stream_copy_rows(struct device *device, struct stream *stream,
                                   const struct copy *copy) {
    return copy_is_contiguous(copy)
               ? stream_copy(device, stream, copy->to, copy->from, copy->width * copy->rows)
               : device->ops->copy(device, stream, copy);
}

/* From pinned memory to the GPU. Unlike stream_copy(), from 2 bytes on it waits for no kernel. */
int stream_upload(struct device *, struct stream *, void *to, const void *from, size_t size);

static inline int stream_zero(struct device *device, struct stream *stream, void *to, size_t size) {
    return device->ops->zero(device, stream, to, size);
}

/* Stores a word in pinned memory once the stream's earlier work has ended. It takes no SM. */
static inline int stream_store(struct device *device, struct stream *stream, word_t *on_device,
                               uint64_t value) {
    return device->ops->store(device, stream, on_device, value);
}

static inline int stream_launch(struct device *device, struct stream *stream,
                                const struct launch *launch) {
    return device->ops->launch(device, stream, launch);
}

/* Makes the stream's later work wait for the marker, as last recorded. */
static inline int stream_follow(struct device *device, struct stream *stream,
                                struct marker *marker) {
    return device->ops->follow(device, stream, marker);
}

static inline int marker_create(struct device *device, struct marker **marker) {
    return device->ops->marker_create(device, marker);
}

static inline void marker_free(struct device *device, struct marker *marker) {
    if (marker)
        device->ops->marker_free(device, marker);
}

static inline int marker_record(struct device *device, struct marker *marker,
                                struct stream *stream) {
    return device->ops->marker_record(device, marker, stream);
}

/* Returns 1, 0 or an error, like stream_done(). */
static inline int marker_done(struct device *device, struct marker *marker) {
    return device->ops->marker_done(device, marker);
}

/* Sleeps until the marker has happened. */
static inline int marker_wait(struct device *device, struct marker *marker) {
    return device->ops->marker_wait(device, marker);
}
