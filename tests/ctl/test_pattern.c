/* The pattern's kernels and their host twins agree with its definition, in any layout. */
#include "tests/support/support.h"

#include "cuda/memory.h"
#include "cuda/pattern/pattern.h"

#define SIZE (2 * MIB)
#define UNTOUCHED 0xee

static struct pattern_range random_range(uint64_t *seed, char *base) {
    struct pattern_range range = {.data = base + random_below(seed, 40),
                                  .size = random_below(seed, 2 << random_below(seed, 19)),
                                  .offset = random_next(seed) >> 8,
                                  .seed = random_next(seed)};
    if (random_below(seed, 2)) {
        range.width = 1 + random_below(seed, 2 << random_below(seed, 17));
        range.pitch = range.width + random_below(seed, 2 * range.width);
    }
    return range;
}

static size_t place_of(const struct pattern_range *range, uint64_t index) {
    return range->pitch ? index / range->width * range->pitch + index % range->width : index;
}

static void kernels_write_and_check_exactly_their_range(void **state) {
    AUTO(device_close) struct device *device = NULL;
    AUTO(memory_free) struct memory *gpu = NULL;
    AUTO(pattern_free) struct pattern *pattern = NULL;
    static char expected[SIZE];
    static char found[SIZE];
    struct stream *stream;
    uint64_t seed = 1;

    ok(device_open(test_gpu(), &device));
    ok(memory_create(device, MEMORY_GPU, SIZE, &gpu));
    ok(pattern_create(device, &pattern));
    ok(stream_create(device, &stream));
    for (int round = 0; round < 100; round++) {
        struct pattern_range range = random_range(&seed, gpu->base);
        char *start = expected + (range.data - gpu->base);

        memset(expected, UNTOUCHED, SIZE);
        ok(stream_copy(device, stream, gpu->base, expected, SIZE));
        ok(pattern_fill(pattern, stream, &range));
        ok(pattern_check(pattern, stream, &range));
        ok(stream_copy(device, stream, found, gpu->base, SIZE));
        ok(stream_wait(device, stream));
        for (uint64_t i = 0; i < range.size; i++) {
            uint64_t offset = range.offset + i;
            uint64_t counter = pattern_counter(range.seed, offset / 8);
            start[place_of(&range, i)] = (char)(PATTERN_WORD(counter) >> offset % 8 * 8);
        }
        assert_int_equal(memcmp(found, expected, SIZE), 0);
        assert_int_equal(pattern_take_verdict(pattern).wrong, 0);

        /* Spoil scattered bytes, and always the last. */
        uint64_t first = range.size ? random_below(&seed, range.size) : 0;
        uint64_t spoiled = 0;
        for (uint64_t i = first; i < range.size; i++)
            if (i == first || i == range.size - 1 || random_below(&seed, 1000) == 0) {
                start[place_of(&range, i)] ^= (char)(1 << random_below(&seed, 8));
                spoiled++;
            }
        ok(stream_copy(device, stream, gpu->base, expected, SIZE));
        ok(pattern_check(pattern, stream, &range));
        ok(stream_wait(device, stream));
        struct pattern_verdict verdict = pattern_take_verdict(pattern);
        assert_int_equal(verdict.wrong, spoiled);
        assert_int_equal(verdict.first, spoiled ? range.offset + first : 0);
    }
    stream_free(device, stream);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_write_and_check_exactly_their_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
