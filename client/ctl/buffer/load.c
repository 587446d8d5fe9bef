/* gpustagectl buffer load. Others get the buffer only when it is whole, and a failure leaves none.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/ctl/buffer/npy.h"
#include "client/ctl/buffer/order.h"
#include "client/ctl/buffer/passage.h"
#include "client/ctl/progress.h"

struct input {
    int fd;
    uint64_t size; /* NEVER for a pipe */
    char start[NPY_HEADER_MAX];
    size_t start_size, start_used; /* bytes that were read to tell the format */
    struct npy_header header;      /* a raw file's has the size 0 */
    size_t swap;
    char *mapped;      /* a file in Fortran order, which is read out of order */
    uint64_t row_size; /* of that file, since a stretch has whole rows; else 1 */
};

static void input_free(struct input *input) {
    if (input->mapped)
        munmap(input->mapped, input->size);
    close_fd(&input->fd);
    free(input);
}
DEFINE_AUTO(struct input, input_free)

/* Adds to `*done`, which ends below `size` only at the end of the file. */
static int read_more(const struct input *input, char *to, size_t size, size_t *done) {
    while (*done < size) {
        ssize_t got = read(input->fd, to + *done, size - *done);
        if (got < 0)
            return errno == EINTR ? fail(-EINTR, "interrupted") : fail_errno("cannot read it");
        if (got == 0)
            break;
        *done += (size_t)got;
    }
    return 0;
}

static int read_data(struct input *input, char *to, size_t size, size_t *done) {
    *done = MIN(size, input->start_size - input->start_used);
    memcpy(to, input->start + input->start_used, *done);
    input->start_used += *done;
    return read_more(input, to, size, done);
}

static int open_file(struct input *input, const char *path) {
    struct stat status;

    input->fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                       : open(path, O_RDONLY | O_CLOEXEC);
    if (input->fd < 0 || fstat(input->fd, &status) < 0)
        return fail_errno("cannot open it");
    if (isatty(input->fd))
        return fail(-EINVAL, "it is a terminal");
    bool from_start = S_ISREG(status.st_mode) && lseek(input->fd, 0, SEEK_CUR) == 0;
    input->size = from_start ? (uint64_t)status.st_size : NEVER;
    posix_fadvise(input->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    return read_more(input, input->start, NPY_START_SIZE, &input->start_size);
}

static int describe_npy(struct input *input, const struct invocation *invocation) {
    size_t size;

    TRY(npy_header_size(input->start, input->start_size, &size));
    if (option_text(invocation, "dtype") || option_text(invocation, "shape") ||
        option_text(invocation, "size"))
        return fail(-EINVAL, "a .npy file has its own dtype, shape and size");
    TRY(read_more(input, input->start, size, &input->start_size));
    input->start_used = input->start_size;
    return npy_parse(input->start, input->start_size, &input->header);
}

/* "1000,128", also as Python prints it. A first length of -1 is as many rows as the size makes. */
static int parse_shape(const char *text, struct buffer_spec *spec, bool *open_ended) {
    AUTO_FREE char *copy = strdup(text);
    char *rest = copy;

    if (!copy)
        return fail_memory();
    for (const char *word; (word = strtok_r(rest, "()[], x", &rest));) {
        if (spec->dimensions == DIMENSIONS_MAX)
            return fail(-EINVAL, "a buffer has at most %d dimensions", DIMENSIONS_MAX);
        bool open = !spec->dimensions && strcmp(word, "-1") == 0;
        *open_ended |= open;
        TRY(parse_number(open ? "1" : word, 0, INT64_MAX, &spec->shape[spec->dimensions++]));
    }
    return 0;
}

static int describe_raw(struct input *input, const struct invocation *invocation) {
    struct buffer_spec *spec = &input->header.spec;
    const char *dtype = option_text(invocation, "dtype");
    const char *shape = option_text(invocation, "shape");
    uint64_t size = input->size;
    uint64_t item_size;
    bool open_ended = false;

    TRY(option_size(invocation, "size", &size));
    if (dtype)
        TRY(dtype_parse(dtype, spec->dtype, &item_size));
    if ((shape || dtype) && parse_shape(shape ? shape : "-1", spec, &open_ended) < 0)
        return fail_in(-EINVAL, "--shape");
    if (size == NEVER && (open_ended || !shape))
        return fail(-EINVAL,
                    "its size cannot be known beforehand: give --size, or a whole --shape");
    TRY(buffer_spec_complete(spec));
    if (open_ended && (!spec->size || size % spec->size))
        return fail(-EINVAL, "its %" PRIu64 " bytes are no whole number of rows of %" PRIu64, size,
                    spec->size);
    if (open_ended)
        spec->shape[0] = size / spec->size;
    if (open_ended || !shape || option_text(invocation, "size"))
        spec->size = size;
    return buffer_spec_complete(spec);
}

static int fail_size(const struct input *input, bool longer) {
    return fail(-EINVAL, "it is %s than the %" PRIu64 " bytes of data that %s",
                longer ? "longer" : "shorter", input->header.spec.size,
                input->header.size ? "its header describes" : "the options describe");
}

static int describe(struct input *input, const struct invocation *invocation, const char *path) {
    struct npy_header *header = &input->header;
    bool raw = option_text(invocation, "raw");

    if (!raw && has_suffix(path, ".npz"))
        return fail(-EINVAL, "it is an archive: unzip it, and load one of its .npy files");
    raw |= !npy_has_magic(input->start, input->start_size) && !has_suffix(path, ".npy");
    TRY(raw ? describe_raw(input, invocation) : describe_npy(input, invocation));
    if (input->size != NEVER && input->size != header->size + header->spec.size)
        return fail_size(input, input->size > header->size + header->spec.size);
    input->swap = order_make_native(&header->spec);
    if (!header->fortran_order || header->spec.dimensions < 2 || !header->spec.size)
        return 0;

    if (input->size == NEVER)
        return fail(-ESPIPE, "its array is in Fortran order, which takes a file and not a pipe");
    void *mapped = mmap(NULL, input->size, PROT_READ, MAP_PRIVATE, input->fd, 0);
    if (mapped == MAP_FAILED)
        return fail_errno("cannot map it");
    input->mapped = mapped;
    input->row_size = header->spec.size / header->spec.shape[0];
    return 0;
}

static int read_stretch(struct input *input, uint64_t at, size_t size, char *to) {
    size_t done = size;

    if (input->mapped)
        order_from_fortran(&input->header.spec, input->mapped + input->header.size,
                           at / input->row_size, (at + size) / input->row_size, to);
    else
        TRY(read_data(input, to, size, &done));
    if (done < size)
        return fail_size(input, false);
    order_swap(to, size, input->swap);
    return 0;
}

static int fill(struct input *input, gpustage *connection, gpustage_buffer *buffer) {
    AUTO(passage_close) struct passage passage = {0};
    struct progress_line progress;
    size_t more = 0;
    char *bytes;

    TRY(passage_open(&passage, connection, buffer, round_up(STRETCH, input->row_size)));
    progress_begin(&progress, "loading", passage.size);
    for (uint64_t at = 0; at < passage.size; at += passage.stretch) {
        TRY(passage_await(&passage, at, &bytes));
        TRY(read_stretch(input, at, passage_length(&passage, at), bytes));
        TRY(passage_move(&passage, at, true));
        progress_show(&progress, at);
    }
    progress_end();
    TRY(passage_await(&passage, 0, &bytes));
    TRY(passage_await(&passage, passage.stretch, &bytes));
    if (!input->mapped)
        TRY(read_data(input, &(char){0}, 1, &more));
    return more ? fail_size(input, true) : 0;
}

static int create(struct invocation *invocation, const struct buffer_spec *spec,
                  gpustage_buffer **buffer) {
    struct gpustage_buffer_info info = {spec->size, !!option_text(invocation, "gpu"),
                                        spec->dimensions};
    const char *name = invocation->operands[0];

    memcpy(info.shape, spec->shape, sizeof info.shape);
    memcpy(info.dtype, spec->dtype, sizeof info.dtype);
    int ours = gpustage_buffer_create_once(invocation->connection, name, &info, 0, buffer);
    if (ours == 0 || ours == -EEXIST || ours == -ETIMEDOUT)
        return fail(-EEXIST, "there is a buffer %s already: remove it, or use another name", name);
    return ours;
}

static int load(struct invocation *invocation) {
    const char *path = invocation->operands[1];
    const char *label = strcmp(path, "-") == 0 ? "standard input" : path;
    AUTO(gpustage_buffer_close) gpustage_buffer *buffer = NULL;
    AUTO(input_free) struct input *input = calloc(1, sizeof *input);
    int r;

    if (!input)
        return fail_memory();
    input->fd = -1;
    input->row_size = 1;
    TRY(invocation_connect(invocation));
    catch_interrupts();
    if ((r = open_file(input, path)) < 0 || (r = describe(input, invocation, path)) < 0)
        return fail_in(r, "%s", label);
    TRY(create(invocation, &input->header.spec, &buffer));
    if ((r = fill(input, invocation->connection, buffer)) < 0)
        return fail_in(r, "%s", label);
    if (!option_text(invocation, "writable"))
        return gpustage_buffer_freeze(buffer);
    return invocation_request(
        invocation,
        json_pack("{s:s, s:s}", "op", "buffer.publish", "name", invocation->operands[0]), NULL);
}

const struct command buffer_load_command = {
    .name = "buffer load",
    .operands = "NAME FILE",
    .summary = "Make a named buffer of a raw or .npy file",
    .details = "The buffer is frozen, and stays until it is removed. - is standard input.\n"
               "An array that is big-endian or in Fortran order is converted.",
    .options =
        {
            {"gpu", NULL, "put it on the GPU, not on the host"},
            {"writable", NULL, "do not freeze it"},
            {"raw", NULL, "take the file's bytes as they are, even if it is a .npy file"},
            {"dtype", "DTYPE", "of a raw file, such as float32"},
            {"shape", "A,B", "of a raw file; -1 first is as many rows as there are"},
            {"size", "SIZE", "of raw data from a pipe"},
        },
    .run = load,
};
