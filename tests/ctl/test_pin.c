/* Memory that is pinned in pieces is one range to copies, and a failure leaves nothing pinned. */
#include "tests/support/support.h"

#include <sys/stat.h>

#include "cuda/pin.h"

#define SIZE (2 * PIN_PIECE + 2 * MIB)

/* The device under test, behind operations that watch it. */
static struct {
    struct device *device;
    const struct device_ops *real;
    struct device_ops ops;
    int pins, pins_left;
    bool scatter; /* give each piece an address of its own */
    bool from_host;
} spy;

static int spy_pin(struct device *device, void *host, size_t size, bool read_only, void **out) {
    if (spy.pins_left-- == 0)
        return fail(-ENOMEM, "no more pins");
    TRY(spy.real->pin(device, host, size, read_only, out));
    *out = (char *)*out + (spy.scatter ? spy.pins : 0);
    spy.pins++;
    return 0;
}

static void spy_unpin(struct device *device, void *host) {
    spy.pins--;
    spy.real->unpin(device, host);
}

static int spy_copy(struct device *device, struct stream *stream, const struct copy *copy) {
    uintptr_t start = (uintptr_t)(spy.from_host ? copy->from : copy->to);
    size_t pitch = spy.from_host ? copy->from_pitch : copy->to_pitch;

    assert_true(start % PIN_PIECE + (copy->rows - 1) * pitch + copy->width <= PIN_PIECE);
    return spy.real->copy(device, stream, copy);
}

static int open_spy(void **state) {
    ok(device_open(test_gpu(), &spy.device));
    ok(device_prepare_drains(spy.device));
    spy.real = spy.device->ops;
    spy.ops = *spy.real;
    spy.ops.pin = spy_pin;
    spy.ops.unpin = spy_unpin;
    spy.ops.copy = spy_copy;
    spy.device->ops = &spy.ops;
    return 0;
}

static int close_spy(void **state) {
    device_close(spy.device);
    return 0;
}

static void copy_and_wait(struct stream *stream, struct copy copy, bool from_host) {
    spy.from_host = from_host;
    ok(stream_copy_in_pieces(spy.device, stream, &copy, from_host));
    ok(stream_wait(spy.device, stream));
}

static void rows_cross_from_piece_to_piece(void **state) {
    AUTO(memory_free) struct memory *host = NULL;
    AUTO(memory_free) struct memory *gpu = NULL;
    static char expected[MIB];
    struct stream *stream;
    uint64_t seed = 1;

    spy.pins_left = -1;
    ok(stream_create(spy.device, &stream));
    ok(memory_create(spy.device, MEMORY_PINNED | MEMORY_IN_PIECES, SIZE, &host));
    ok(memory_create(spy.device, MEMORY_GPU, MIB, &gpu));
    char *seam = (char *)round_up((uintptr_t)host->base + MIB, PIN_PIECE);
    for (int round = 0; round < 100; round++) {
        size_t width = 1 + random_below(&seed, 9000);
        size_t pitch = width + random_below(&seed, 2) * random_below(&seed, 9000);
        size_t rows = 1 + random_below(&seed, 20);
        char *start = seam - random_below(&seed, rows * pitch + 1);

        random_fill(&seed, start, rows * pitch);
        memcpy(expected, start, rows * pitch);
        copy_and_wait(stream, (struct copy){gpu->base, start, width, rows, width, pitch}, true);
        for (size_t row = 0; row < rows; row++)
            memset(start + row * pitch, 0, width);
        copy_and_wait(stream, (struct copy){start, gpu->base, width, rows, pitch, width}, false);
        assert_memory_equal(start, expected, rows * pitch);
    }
    stream_free(spy.device, stream);
}

static void a_failure_leaves_nothing_pinned(void **state) {
    struct memory *memory;

    for (int pins = 0; pins < 3; pins++) {
        spy.pins_left = pins;
        refused(memory_create(spy.device, MEMORY_PINNED | MEMORY_IN_PIECES, SIZE, &memory), -ENOMEM,
                "no more pins");
        assert_int_equal(spy.pins, 0);
    }
}

static void memory_is_whole_when_it_is_made_beside_a_feed(void **state) {
    AUTO(memory_free) struct memory *memory = NULL;
    static word_t flowing = 1;
    struct stat status;

    spy.pins_left = -1;
    spy.device->feeds_flowing = &flowing;
    ok(memory_create(spy.device, MEMORY_PINNED | MEMORY_IN_PIECES, SIZE, &memory));
    spy.device->feeds_flowing = NULL;
    assert_int_equal(memory->pinned, SIZE);
    assert_int_equal(fstat(memory->fd, &status), 0);
    assert_int_equal(status.st_blocks * 512, SIZE);
}

static void pieces_that_kernels_would_see_apart_are_pinned_as_one(void **state) {
    struct memory *memory;

    spy.pins_left = -1;
    spy.scatter = true;
    ok(memory_create(spy.device, MEMORY_PINNED | MEMORY_IN_PIECES, SIZE, &memory));
    assert_int_equal(spy.pins, 1);
    memory_free(memory);
    assert_int_equal(spy.pins, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_cross_from_piece_to_piece),
        cmocka_unit_test(a_failure_leaves_nothing_pinned),
        cmocka_unit_test(memory_is_whole_when_it_is_made_beside_a_feed),
        cmocka_unit_test(pieces_that_kernels_would_see_apart_are_pinned_as_one),
    };
    return cmocka_run_group_tests(tests, open_spy, close_spy);
}
