#include "cuda/pattern/pattern.h"

#include <string.h>

#include "cuda/memory.h"
#include "proto/error.h"

#define BLOCKS_PER_SM 4
#define BLOCK_BYTES (16 * KIB)

struct pattern {
    struct device *device;
    struct function *fill, *check;
    unsigned blocks;
    struct memory *verdicts;
};

typedef uint64_t word_pair __attribute__((vector_size(16)));

static word_pair first_counters(uint64_t seed, uint64_t offset) {
    return (word_pair){pattern_counter(seed, offset / 8), pattern_counter(seed, offset / 8 + 1)};
}

static void fill_row(struct pattern_range row) {
    uint64_t at = 0;

    for (; at < row.size && (row.offset + at) % 8; at++)
        row.data[at] = (char)pattern_at(row.seed, row.offset + at);
    word_pair counters = first_counters(row.seed, row.offset + at);
#pragma GCC unroll 4
    for (; at + sizeof counters <= row.size; at += sizeof counters) {
        word_pair words = PATTERN_WORD(counters);
        memcpy(row.data + at, &words, sizeof words);
        counters += 2 * PATTERN_STEP;
    }
    for (; at < row.size; at++)
        row.data[at] = (char)pattern_at(row.seed, row.offset + at);
}

static void check_byte(const struct pattern_range *row, uint64_t at,
                       struct pattern_verdict *verdict) {
    uint8_t expected = (uint8_t)pattern_at(row->seed, row->offset + at);
    pattern_blame(verdict, row->offset + at, (uint8_t)row->data[at] ^ expected);
}

static void check_row(struct pattern_range row, struct pattern_verdict *verdict) {
    uint64_t at = 0;

    for (; at < row.size && (row.offset + at) % 8; at++)
        check_byte(&row, at, verdict);
    word_pair counters = first_counters(row.seed, row.offset + at);
    word_pair differences = {0};
    uint64_t body = at;
    for (; at + sizeof counters <= row.size; at += sizeof counters) {
        word_pair words;
        memcpy(&words, row.data + at, sizeof words);
        differences |= words ^ PATTERN_WORD(counters);
        counters += 2 * PATTERN_STEP;
    }
    /* Only a row that is wrong somewhere is gone through byte by byte. */
    for (at = differences[0] | differences[1] ? body : at; at < row.size; at++)
        check_byte(&row, at, verdict);
}

void pattern_fill_host(const struct pattern_range *range) {
    for (uint64_t row = 0; row < pattern_rows(range); row++)
        fill_row(pattern_row(*range, row));
}

void pattern_check_host(const struct pattern_range *range, struct pattern_verdict *verdict) {
    for (uint64_t row = 0; row < pattern_rows(range); row++)
        check_row(pattern_row(*range, row), verdict);
}

static void fill_on_host(const void *given, unsigned blocks) {
    const struct pattern_arguments *arguments = given;
    pattern_fill_host(&arguments->range);
}

static void check_on_host(const void *given, unsigned blocks) {
    const struct pattern_arguments *arguments = given;
    pattern_check_host(&arguments->range, arguments->verdicts);
}

DECLARE_IMAGE(pattern);
static const struct kernel fill_kernel = {IMAGE(pattern), "pattern_fill_kernel", fill_on_host};
static const struct kernel check_kernel = {IMAGE(pattern), "pattern_check_kernel", check_on_host};

int pattern_create(struct device *device, struct pattern **out) {
    AUTO(pattern_free) struct pattern *pattern = calloc(1, sizeof *pattern);
    if (!pattern)
        return fail_memory();
    pattern->device = device;
    pattern->blocks = BLOCKS_PER_SM * device->sms;

    TRY(device_load(device, &fill_kernel, &pattern->fill));
    TRY(device_load(device, &check_kernel, &pattern->check));
    TRY(memory_create(device, MEMORY_PINNED, pattern->blocks * sizeof(struct pattern_verdict),
                      &pattern->verdicts));
    *out = TAKE(pattern);
    return 0;
}

void pattern_free(struct pattern *pattern) {
    if (pattern)
        memory_free(pattern->verdicts);
    free(pattern);
}

static int launch(const struct pattern *pattern, struct function *function, struct stream *stream,
                  const struct pattern_range *range) {
    struct pattern_arguments arguments = {*range,
                                          (struct pattern_verdict *)pattern->verdicts->on_device};
    unsigned blocks = (unsigned)MIN(divide_up(range->size, BLOCK_BYTES), pattern->blocks);

    if (!blocks)
        return 0;
    if (range->pitch == range->width)
        arguments.range.pitch = 0;
    return stream_launch(
        pattern->device, stream,
        &(struct launch){function, blocks, PATTERN_THREADS, &arguments, sizeof arguments});
}

int pattern_fill(struct pattern *pattern, struct stream *stream,
                 const struct pattern_range *range) {
    return launch(pattern, pattern->fill, stream, range);
}

int pattern_check(struct pattern *pattern, struct stream *stream,
                  const struct pattern_range *range) {
    return launch(pattern, pattern->check, stream, range);
}

struct pattern_verdict pattern_take_verdict(struct pattern *pattern) {
    struct pattern_verdict *verdicts = (struct pattern_verdict *)pattern->verdicts->base;
    struct pattern_verdict sum = {0};

    for (unsigned i = 0; i < pattern->blocks; i++)
        pattern_merge(&sum, verdicts[i]);
    if (sum.wrong)
        memset(verdicts, 0, pattern->blocks * sizeof *verdicts);
    return sum;
}
