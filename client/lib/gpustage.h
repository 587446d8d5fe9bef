/*
 * libgpustage: the feeds, buffers and transfers of gpustaged. docs/library.md and
 * docs/transfers.md are the guides.
 *
 * A call that fails returns a negative errno, and gpustage_error() then names the cause.
 * Calls are thread-safe, but nothing may use a handle while it is being closed.
 * A timeout is in milliseconds: 0 only looks, and GPUSTAGE_FOREVER waits. A wait ends with
 * -ETIMEDOUT, or with -EINTR when a signal handler has run.
 * Strings and structs that you pass need to last only for the call.
 * In a forked child every call fails with -ECHILD, and what the parent holds is left alone.
 */
#ifndef GPUSTAGE_H
#define GPUSTAGE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUSTAGE_FOREVER (-1)

/*
 * A cudaStream_t or CUstream in the GPU's primary context, which the CUDA runtime uses. The call
 * that takes it has its effect after the work queued there so far. NULL names no stream: the call
 * first waits for all of your GPU work. For CUDA's default stream pass cudaStreamLegacy.
 */
typedef void *gpustage_stream;
/* In place of a stream: no GPU work of yours still uses these pages. */
#define GPUSTAGE_NO_GPU_WORK ((gpustage_stream)(intptr_t)-1)

/* One sentence on the last failure in this thread. */
const char *gpustage_error(void);
const char *gpustage_version(void);

/* ---- The connection ---- */

typedef struct gpustage gpustage;

/* With NULL for the directory: $GPUSTAGE_RUNTIME_DIR, else the one running service. */
int gpustage_connect(const char *runtime_dir, gpustage **connection);
/* Handles that are still open keep working until they are closed. */
void gpustage_disconnect(gpustage *connection);

/* Sends a JSON request of docs/protocol.md. Give the reply to free(), or pass NULL for it. */
int gpustage_request(gpustage *connection, const char *request, char **reply);

/* The daemon's GPU: its UUID, or "host". */
const char *gpustage_gpu_id(const gpustage *connection);
/* Its index in this process, for cudaSetDevice(). -ENODEV on `host`. */
int gpustage_gpu_index(gpustage *connection);

/* Copies between any two addresses on the host or the GPU, and waits. You need no CUDA for it. */
int gpustage_memcpy(gpustage *connection, void *to, const void *from, size_t size);

/* ---- Feeds ---- */

struct gpustage_feed_info {
    uint64_t page_size;
    uint64_t ring_pages; /* a window or a span is at most half of these */
    uint64_t slots;      /* 0: the producer writes into the ring */
    uint64_t slot_stride;
    uint64_t slot_offset; /* of the payload within a slot */
    uint32_t slots_on_gpu;
    uint32_t overwrite; /* whether a slow reader loses pages at present */
};

struct gpustage_key {
    const char *key, *value; /* UTF-8 */
};

enum {
    GPUSTAGE_PAGE_SHORT = 1 << 0,       /* the bytes past `length` read as zeros */
    GPUSTAGE_PAGE_INCOMPLETE = 1 << 1,  /* packets are missing, and read as zeros */
    GPUSTAGE_PAGE_GAP = 1 << 2,         /* `lost_before` pages never reached the ring */
    GPUSTAGE_PAGE_GAP_UNKNOWN = 1 << 3, /* an unknown amount was lost before this page */
    GPUSTAGE_PAGE_DAMAGED = 1 << 4,     /* the source doubts the contents */
};

/* An entry of the page table. */
struct gpustage_page {
    uint64_t sequence; /* counts every page offered to the feed, lost ones too */
    uint64_t time_ns;  /* of arrival, since 1970 */
    uint64_t run;
    uint64_t lost_before;
    uint32_t length;
    uint32_t flags;
    uint8_t user[24];    /* the producer's own */
    uint64_t packets[8]; /* bit n: the page holds its packet n */
};

/* ---- Producers ---- */

typedef struct gpustage_producer gpustage_producer;

enum {
    GPUSTAGE_CANNOT_WAIT =
        1 << 0,               /* like an FPGA: slow readers lose pages, and do not hold it up */
    GPUSTAGE_REPLAY = 1 << 1, /* stand in for the feed's udp, rdma or device source */
};

/* Pages to fill. */
struct gpustage_span {
    void *data; /* a device pointer, unless the feed has host slots */
    size_t stride;
    uint32_t pages;
    uint32_t slot; /* the index of the first page's slot */
    uint64_t ticket;
};

/* What a producer may say of a page. */
struct gpustage_page_details {
    uint64_t time_ns; /* 0: now */
    uint32_t flags;   /* INCOMPLETE, GAP_UNKNOWN and DAMAGED */
    uint8_t user[24];
    uint64_t packets[8];
};

/* A feed has one producer at a time. */
int gpustage_producer_open(gpustage *connection, const char *feed, unsigned flags,
                           gpustage_producer **producer);
/* Ends the open run after the committed pages. If the process dies instead, the run is aborted. */
int gpustage_producer_close(gpustage_producer *producer);
void gpustage_producer_info(const gpustage_producer *producer, struct gpustage_feed_info *info);

/*
 * Ends the open run and starts one with a header. Pages committed outside a run start one with
 * none. Both calls wait while the feed holds 63 runs that are not read yet.
 */
int gpustage_producer_start_run(gpustage_producer *producer, const struct gpustage_key *header,
                                size_t keys, int timeout_ms);
int gpustage_producer_stop_run(gpustage_producer *producer, int aborted, int timeout_ms);

/*
 * Gets free slots that follow each other in memory: at least one, and at most `pages`. With
 * slots = 0 it reserves exactly `pages` in the ring. You may hold several spans.
 */
int gpustage_producer_acquire(gpustage_producer *producer, uint32_t pages, int timeout_ms,
                              struct gpustage_span *span);
/*
 * Hands over the first `size` bytes of a span: whole pages, then perhaps a short one. Only the
 * newest span may leave pages unused. `details` is NULL, or has an entry for each page used.
 * Pages reach the feed in the order of acquisition. For host slots a NULL stream does not wait.
 */
int gpustage_producer_commit(gpustage_producer *producer, const struct gpustage_span *span,
                             size_t size, const struct gpustage_page_details *details,
                             gpustage_stream stream);

enum gpustage_loss {
    GPUSTAGE_LOST_NO_SLOT,   /* acquire timed out, and the data could not wait */
    GPUSTAGE_LOST_AT_SOURCE, /* the pages never reached this program */
};
/* Counts pages as lost. The next page committed shows the gap. */
int gpustage_producer_lose(gpustage_producer *producer, uint64_t pages, enum gpustage_loss cause);

/* All slots, for a device's page table: slot n starts at `*base + n * slot_stride`. */
int gpustage_producer_slots(gpustage_producer *producer, void **base, size_t *size);
/* Returns a new dma-buf descriptor of that same memory, if it is on the GPU. Close it yourself. */
int gpustage_producer_dma_buf(gpustage_producer *producer);
/* To poll: readable when an acquire that timed out is worth trying again. */
int gpustage_producer_fd(const gpustage_producer *producer);

/* ---- Readers ---- */

typedef struct gpustage_reader gpustage_reader;

enum {
    GPUSTAGE_MONITOR = 1 << 2, /* never holds the ring, and starts at the newest page */
};

struct gpustage_run {
    uint64_t number;
    uint64_t first_sequence;
    uint64_t start_time_ns;
    size_t keys;
    const struct gpustage_key *header;
};

enum {
    GPUSTAGE_WINDOW_FIRST = 1 << 0,   /* the first of its run that this handle gives */
    GPUSTAGE_WINDOW_LAST = 1 << 1,    /* ends its run, and may be short or empty */
    GPUSTAGE_WINDOW_ABORTED = 1 << 2, /* with LAST: the run's producer died or gave up */
    GPUSTAGE_WINDOW_GAP = 1 << 3,     /* something is missing before it, in it or after it */
};

/* Pages to read. Its pointers are valid until it is released. */
struct gpustage_window {
    void *data;  /* a device pointer; page n is at n * page_size */
    size_t size; /* up to the end of the last page's length */
    uint32_t pages;
    uint32_t flags;
    const struct gpustage_page *table; /* an entry for each page */
    const struct gpustage_run *run;
    uint64_t missed;      /* pages overwritten before this reader came to them, */
    uint64_t missed_from; /* starting at this sequence number */
    uint64_t lost_after;  /* with LAST: pages lost at the very end of the run */
    uint64_t ticket;
};

/* A reader with a name keeps its place when its process ends. With NULL it does not. */
int gpustage_reader_open(gpustage *connection, const char *feed, const char *name, unsigned flags,
                         gpustage_reader **reader);
/*
 * Waits for releases that are under way. Windows that you still hold stay unreleased, and if there
 * are any it waits for all of your GPU work.
 */
int gpustage_reader_close(gpustage_reader *reader);
void gpustage_reader_info(const gpustage_reader *reader, struct gpustage_feed_info *info);

/* Gets the next `pages` pages, or fewer at the end of a run. You may hold several windows. */
int gpustage_reader_acquire(gpustage_reader *reader, uint32_t pages, int timeout_ms,
                            struct gpustage_window *window);
/* The same, but content with `least` pages. */
int gpustage_reader_acquire_some(gpustage_reader *reader, uint32_t least, uint32_t most,
                                 int timeout_ms, struct gpustage_window *window);
/*
 * Gives back the first `pages` of a window. The rest come again in the next one, so only the newest
 * window may be released in part, and a run's last is always released whole.
 *
 * While the reader holds the ring, this returns at once. A monitor, or a reader under `overwrite`,
 * waits for the stream, and gets -EOVERFLOW if the window was overwritten while in use: discard
 * what you made of it, and go on.
 */
int gpustage_reader_release(gpustage_reader *reader, const struct gpustage_window *window,
                            uint32_t pages, gpustage_stream stream);

enum gpustage_seek {
    GPUSTAGE_SEEK_SEQUENCE, /* to that page, or -ERANGE if the ring does not have it */
    GPUSTAGE_SEEK_TIME,     /* to the first page that arrived at or after this time */
    GPUSTAGE_SEEK_OLDEST,   /* to this many pages after the oldest one */
    GPUSTAGE_SEEK_NEWEST,   /* to this many pages before the end, or to the oldest */
};
/* You must hold no window. */
int gpustage_reader_seek(gpustage_reader *reader, enum gpustage_seek from, uint64_t value);

/* To poll: readable when an acquire that timed out is worth trying again. */
int gpustage_reader_fd(const gpustage_reader *reader);
/* The window's part of the page table, as a device pointer for your kernels. */
int gpustage_reader_device_table(gpustage_reader *reader, const struct gpustage_window *window,
                                 const struct gpustage_page **table);

/* The value of a key in a run's header, or NULL. */
const char *gpustage_run_get(const struct gpustage_run *run, const char *key);

/* ---- Buffers ---- */

typedef struct gpustage_buffer gpustage_buffer;

#define GPUSTAGE_MAX_DIMENSIONS 8

/* To create a buffer, zero this and set the size, or a dtype and a shape, or all three. */
struct gpustage_buffer_info {
    uint64_t size;
    uint32_t on_gpu;
    uint32_t dimensions;
    uint64_t shape[GPUSTAGE_MAX_DIMENSIONS]; /* in C order */
    char dtype[16];                          /* as NumPy writes it ("<f4"), or empty */

    /* The daemon's to set. */
    uint32_t frozen;
    uint64_t hot_rows;
};

/*
 * New memory reads as zeros. With NULL for the name the buffer is private, and ends with its
 * handle. A named one stays until it is removed; -EEXIST if the name is taken.
 */
int gpustage_buffer_create(gpustage *connection, const char *name,
                           const struct gpustage_buffer_info *info, gpustage_buffer **buffer);
/*
 * Creates a named buffer once, however many processes ask. One gets 1, and must fill and freeze it.
 * The others wait for that, and get 0. If the first closes it or dies before then, one of them gets
 * 1 and new memory. -EEXIST if the name has a buffer that differs from `info`.
 */
int gpustage_buffer_create_once(gpustage *connection, const char *name,
                                const struct gpustage_buffer_info *info, int timeout_ms,
                                gpustage_buffer **buffer);
/* -ENOENT if there is none. Waits while the caller of create_once still fills it. */
int gpustage_buffer_open(gpustage *connection, const char *name, int timeout_ms,
                         gpustage_buffer **buffer);
/* Transfers under way still end well. No kernel of yours may use its pointers any more. */
int gpustage_buffer_close(gpustage_buffer *buffer);
/* Frees the name. The memory stays until its last handle is closed. For its creator's user. */
int gpustage_buffer_remove(gpustage *connection, const char *name);

void gpustage_buffer_get_info(const gpustage_buffer *buffer, struct gpustage_buffer_info *info);
/* Its host address, or for a GPU buffer its device pointer. Only that loads CUDA. */
int gpustage_buffer_data(gpustage_buffer *buffer, void **data);
/* Where your kernels reach it. They read a host buffer in place, across the link. */
int gpustage_buffer_device_pointer(gpustage_buffer *buffer, void **pointer);

/* Says that the contents are final: no transfer writes to it again. For its creator's user. */
int gpustage_buffer_freeze(gpustage_buffer *buffer);
/*
 * Keeps these rows of a frozen host table on the GPU too, once for all clients, where gathers of
 * that row size find them. The choice is made once: the same rows again succeed, others get
 * -EEXIST.
 */
int gpustage_buffer_keep_hot(gpustage_buffer *buffer, uint64_t row_size, const uint64_t *rows,
                             uint64_t count);

/* ---- Transfers ---- */

/* Bytes in a buffer, or with NULL for the buffer, in memory of your own. */
struct gpustage_region {
    gpustage_buffer *buffer;
    uint64_t offset; /* into the buffer, or past `data` */
    uint64_t size;   /* from the offset on; in a buffer, 0 is all the rest */
    void *data;      /* a host address: malloc, a mapped file. On a stream also a device pointer */
    uint32_t on_gpu; /* whether `data` is a device pointer */
};

/* An entry of a batch. The offsets count from the start of each region. */
struct gpustage_range {
    uint64_t to, from, size;
};

enum gpustage_operation {
    GPUSTAGE_COPY,    /* `count` bytes */
    GPUSTAGE_BATCH,   /* `list` has `count` struct gpustage_range */
    GPUSTAGE_GATHER,  /* row n of `to` = row list[n] of `from`, for n below `count` */
    GPUSTAGE_SCATTER, /* row list[n] of `to` = row n of `from` */
};

enum gpustage_route {
    GPUSTAGE_ROUTE_AUTO,
    GPUSTAGE_ROUTE_DMA,    /* the copy engine */
    GPUSTAGE_ROUTE_PACK,   /* CPU threads, staging and the copy engine */
    GPUSTAGE_ROUTE_KERNEL, /* a copy kernel */
};

enum {
    GPUSTAGE_CAP_SMS = 1 << 0, /* use at most `sms` SMs; with 0, launch no kernel */
};

/*
 * Zero it, and set `struct_size` to its sizeof. What is read may not overlap what is written. Where
 * a scatter or a batch writes a byte twice, the byte gets one of those values.
 */
struct gpustage_transfer {
    uint32_t struct_size;
    uint32_t operation; /* enum gpustage_operation */
    struct gpustage_region to, from, list;
    uint64_t count;
    uint64_t row_size;   /* of a gather or a scatter */
    uint32_t index_size; /* 4 or 8; a negative index is out of bounds */
    uint32_t route;      /* enum gpustage_route */
    uint32_t flags;
    uint32_t sms;
};

/*
 * Gives a transfer to the daemon. You need no CUDA. A connection's transfers run in the order of
 * submission. Leave the buffers' bytes alone until it has ended. Memory of your own is done with
 * when this returns, so with `to` or `from` in it the call lasts about as long as the transfer.
 */
int gpustage_transfer_submit(gpustage *connection, const struct gpustage_transfer *transfer,
                             uint64_t *ticket);
/*
 * Gives a transfer's result. -ERANGE: a range or an index is out of bounds; -EROFS: the destination
 * is frozen; -ESTALE: the daemon restarted. After a failure the destination may be partly written.
 */
int gpustage_transfer_wait(gpustage *connection, uint64_t ticket, int timeout_ms);
/*
 * To poll: from this call on, readable when a wait that timed out is worth trying again. It stays
 * so until the next wait times out, so watch it only while a ticket is outstanding.
 */
int gpustage_transfer_fd(gpustage *connection);

/*
 * Runs a transfer in your own process, after the stream's earlier work and before its later work.
 * NULL is CUDA's default stream here. All three regions must last until the stream has passed it.
 *
 * A kernel finds a bad index only when the transfer runs. The connection keeps that error until
 * gpustage_transfer_check() or a later gpustage_transfer_enqueue() has returned it.
 */
int gpustage_transfer_enqueue(gpustage *connection, const struct gpustage_transfer *transfer,
                              gpustage_stream stream);
/* Waits for the stream, and returns the first error of an enqueued transfer not yet returned. */
int gpustage_transfer_check(gpustage *connection, gpustage_stream stream);

#ifdef __cplusplus
}
#endif

#endif
