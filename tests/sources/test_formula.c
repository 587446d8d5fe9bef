/* The sequence formula: what it reads, how it wraps, and what it refuses. */
#include "proto/packets/formula.h"
#include "tests/support/support.h"

static const uint8_t bytes[] = {0x01, 0x02, 0x03, 0x04, 0x05, 0x06, 0x07, 0xf8, 0x09};

static uint64_t value_of(const char *text) {
    struct formula formula;

    ok(formula_parse(text, &formula));
    return (uint64_t)formula_number(&formula, bytes, NULL).number;
}

static void test_fields(void **state) {
    assert_int_equal(value_of("u8@7"), 0xf8);
    assert_int_equal(value_of("u16le@1"), 0x0302);
    assert_int_equal(value_of("U16BE@0x1"), 0x0203);
    assert_int_equal(value_of("u48be@2"), 0x0304050607f8);
    assert_int_equal(value_of("u64le@0"), 0xf807060504030201);
    assert_int_equal(value_of("u32be@4:4-11"), 0x7f);
    assert_int_equal(value_of("u64le@0:63-63 + 2*u8@0"), 3);
    assert_int_equal(value_of(" 10 * u8 @ 8 / 4\t+u8@01 "), 22 + 2);
}

static void test_refusals(void **state) {
    static const char *const cases[][2] = {
        {"", "a type such as u8, u16be, u32le or u64be at the end"},
        {"i32le@0", "at \"i32le@0\""},
        {"u12le@0", "a type"},
        {"u32@0", "u32le or u32be"},
        {"u32le", "expected @"},
        {"u32le@0:3", "the last bit"},
        {"u32le@0:0-32", "the last bit is from 0 to 31, not 32"},
        {"u32le@0:9-8", "from 9 to 31"},
        {"u32le@0 / 0", "a divisor is from 1"},
        {"0 * u8@0", "a multiplier is from 1"},
        {"99999999999999999999999 * u8@0", "a multiplier is from 1"},
        {"u8@0 + 5", "* and a field"},
        {"u8@0 * 5", "[N *] TYPE@BYTE"},
        {"u8@0 +", "at the end"},
        {"u8@0 / 100", "wraps within"},
        {"u8@0+u8@0+u8@0+u8@0+u8@0+u8@0+u8@0+u8@0+u8@0", "at most 8 terms"},
    };
    struct formula formula;

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        refused(formula_parse(cases[i][0], &formula), -EINVAL, cases[i][1]);
}

/* Packet n has a 16-bit field that counts `step` for each `cycle` packets, and n % cycle after it.
 */
static void check_wraps(const char *text, uint64_t step, uint64_t cycle) {
    struct reckoning near = {0};
    struct formula formula;

    ok(formula_parse(text, &formula));
    for (uint64_t i = 0; i < 3 * cycle * (65536 / step + 1); i += cycle / 50 + 1) {
        uint64_t n = i ^ 1;
        uint64_t field = n / cycle * step;
        uint8_t packet[] = {(uint8_t)field, (uint8_t)(field >> 8), (uint8_t)(n % cycle), 0, 0, 0};
        near = formula_number(&formula, packet, &near);
        assert_int_equal((uint64_t)near.number, n);
    }
}

static void test_only_the_leading_field_wraps(void **state) {
    check_wraps("u16le@0", 1, 1);
    check_wraps("u16le@0 / 1000", 1000, 1);
    check_wraps("200 * u16le@0 / 64 + u8@2", 64, 200);
    check_wraps("u32le@2 + 3 * u16le@0", 1, 3);
    check_wraps("u16le@0 / 256 + 2 * u8@2:1-1 + u8@2:0-0", 1024, 4);
}

static void test_64_bits_wrap_both_ways(void **state) {
    const uint8_t zeros[8] = {0};
    uint8_t ones[8];
    struct formula formula;

    memset(ones, 0xff, sizeof ones);
    ok(formula_parse("u64be@0", &formula));
    struct reckoning last = formula_number(&formula, ones, NULL);
    assert_true(formula_number(&formula, zeros, &last).number == (number_t)1 << 64);
    assert_true(formula_number(&formula, ones, &(struct reckoning){0}).number == -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_fields),
        cmocka_unit_test(test_refusals),
        cmocka_unit_test(test_only_the_leading_field_wraps),
        cmocka_unit_test(test_64_bits_wrap_both_ways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
