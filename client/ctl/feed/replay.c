/* replay: one run from a file or a pipe. */
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "client/ctl/feed/dada.h"
#include "client/ctl/feed/format.h"
#include "client/ctl/feed/producing.h"
#include "client/ctl/network/capture.h"

/* Small enough to stay in the CPU's cache between the read and the copy. */
#define STAGING_SIZE MIB

struct input {
    const char *name;
    int fd;
    bool is_file, ended;
    uint64_t size;               /* 0 if unknown */
    char *head;                  /* the bytes that were read to find the format and the header, */
    size_t head_size, head_used; /* and how many of them are dealt with */
};

static void auto_input_close(struct input *input) {
    close_fd(&input->fd);
    free(input->head);
}

static int input_open(struct input *input, const char *path) {
    bool standard = strcmp(path, "-") == 0;
    struct stat status;

    input->name = standard ? "standard input" : path;
    input->fd = standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                         : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (input->fd < 0 || fstat(input->fd, &status) < 0)
        return fail_errno("cannot open %s", input->name);
    input->is_file = S_ISREG(status.st_mode);
    input->size = input->is_file ? (uint64_t)status.st_size : 0;
    return 0;
}

/* Adds what comes within a slice of time to the `*filled` bytes at `to`, up to `size`. */
static int input_read(struct input *input, char *to, size_t size, size_t *filled) {
    if (!input->is_file &&
        poll(&(struct pollfd){.fd = input->fd, .events = POLLIN}, 1, WAIT_SLICE_MS) <= 0)
        return 0;
    ssize_t count = read(input->fd, to + *filled, size - *filled);
    if (count < 0)
        return errno == EINTR || errno == EAGAIN ? 0 : fail_errno("cannot read %s", input->name);
    input->ended = count == 0;
    *filled += (size_t)count;
    return 0;
}

static int read_head(struct input *input, size_t size) {
    char *head = realloc(input->head, MAX(size, input->head_size));
    if (!head)
        return fail_memory();
    input->head = head;
    while (input->head_size < size && !input->ended)
        TRY(input_read(input, head, size, &input->head_size));
    return 0;
}

static int read_dada_header(struct input *input, json_t **keys) {
    struct dada_header header;
    int r;

    while ((r = dada_parse(input->head, input->head_size, input->ended, &header)) == 0)
        TRY(read_head(input, header.size));
    if (r < 0)
        return fail_in(r, "%s", input->name);
    if (*header.conflict)
        complain("%s: its header gives %s twice, and the first value is used", input->name,
                 header.conflict);
    input->head_used = header.size;
    *keys = header.keys;
    return 0;
}

/* Whole pages go as soon as they have come. Only the last may be short. */
static int send_payload(struct producing *producing, struct input *input) {
    uint64_t page_size = producing->info.page_size;
    size_t filled = input->head_size - input->head_used;
    size_t size = round_up(MAX(STAGING_SIZE, filled), page_size);
    AUTO(memory_free) struct memory *staging = NULL;

    TRY(memory_create(producing->device, producing->device ? MEMORY_PINNED : 0, size, &staging));
    memcpy(staging->base, input->head + input->head_used, filled);
    for (;;) {
        size_t ready = input->ended ? filled : filled - filled % page_size;
        TRY(producing_send(producing, staging->base, ready));
        if (input->ended)
            return 0;
        filled -= ready;
        if (ready)
            memmove(staging->base, staging->base + ready, filled);
        TRY(producing_check(producing));
        TRY(input_read(input, staging->base, size, &filled));
    }
}

static int replay_bytes(struct invocation *invocation, struct input *input, enum format format) {
    AUTO(producing_free) struct producing *producing = NULL;
    AUTO_JSON json_t *header = NULL;

    if (format == FORMAT_DADA)
        TRY(read_dada_header(input, &header));
    TRY(producing_open(invocation, GPUSTAGE_REPLAY, &producing));
    TRY(producing_start(producing, header, excess(input->size, input->head_used)));
    TRY(send_payload(producing, input));
    TRY(producing_finish(producing));
    printf("replayed %s\n", progress_rate(&producing->line, producing->bytes).text);
    return 0;
}

/* Captures go by many names, and a pipe has none. */
static enum format format_by_content(const struct input *input, const char *path,
                                     enum format by_name) {
    if (capture_recognize(input->head, input->head_size))
        return FORMAT_PCAP;
    if (!*path_extension(path) && dada_recognise(input->head, input->head_size))
        return FORMAT_DADA;
    return by_name;
}

static int replay(struct invocation *invocation) {
    AUTO(input_close) struct input input = {.fd = -1};
    const char *path = invocation->operands[1];
    enum format format;
    uint64_t port = 0;

    TRY(format_of(invocation, &format));
    TRY(option_number(invocation, "port", 1, UINT16_MAX, &port));
    TRY(input_open(&input, path));
    TRY(invocation_connect(invocation));
    TRY(read_head(&input, DADA_SIGNATURE_SIZE));
    if (!option_text(invocation, "format"))
        format = format_by_content(&input, path, format);

    if (format == FORMAT_PCAP)
        return capture_replay(invocation, &(struct capture_file){input.name, input.fd, input.head,
                                                                 input.head_size, (unsigned)port});
    if (port)
        return fail(-EINVAL, "--port is for captures, and %s is not pcap or pcapng", input.name);
    return replay_bytes(invocation, &input, format);
}

const struct command replay_command = {
    .name = "replay",
    .operands = "FEED FILE",
    .summary = "Produce one run from a raw, .dada or pcap file",
    .details = "FILE may be - for standard input. A .dada header becomes the run's header. Of a\n"
               "pcap or pcapng capture, the UDP payloads are replayed.",
    .options = {{"port", "N", "of a capture, take the datagrams to this port"},
                {"format", "KIND", "raw, dada or pcap (default: by name and first bytes)"}},
    .run = replay,
};
