/* Sizes, names and escaping. */
#include "proto/text.h"
#include "tests/support/support.h"

static void sizes_read_as_people_type_them(void **state) {
    static const char *const same[] = {"65536", "64k",    "64K",     "64 KiB",  "64kb",
                                       "64Ki",  "65536B", "65536 b", "0.0625M", "64.0K"};
    static const char *const wrong[] = {"",     "K",   "-1",     "64 K B", "64Q",
                                        "0x40", "1e3", "65.536", "65,536", "64KiBs"};
    uint64_t size;

    for (size_t i = 0; i < COUNT_OF(same); i++) {
        ok(parse_size(same[i], &size));
        assert_int_equal(size, 65536);
    }
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        refused(parse_size(wrong[i], &size), -EINVAL, "is not a size");
    refused(parse_size("99999999999999999999999", &size), -ERANGE, "too large");
    refused(parse_size("17000000T", &size), -ERANGE, "too large");
    assert_string_equal(SIZE_TEXT(65536), "64K");
    assert_string_equal(SIZE_TEXT(40000), "40000");
    assert_string_equal(SIZE_TEXT(3 * GIB / 2), "1.5G");
}

static void names_need_no_quoting(void **state) {
    static const char *const wrong[] = {"", "a b", "a/b", "a:b", "-a", "a\n", "\xc3\xa9"};

    ok(check_name("feed", "Adc_0.x-1"));
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        refused(check_name("feed", wrong[i]), -EINVAL, "is not a feed name");
}

static void escaped_text_is_one_line_of_utf8(void **state) {
    char text[64];
    char out[40];
    uint64_t seed = 1;

    assert_string_equal(text_escape(out, sizeof out, "a\n\x1b[\xc3\xa9\xc2\x9b\xff"),
                        "a\\x0a\\x1b[\xc3\xa9\\xc2\\x9b\\xff");
    const char right_to_left[] = {'\xe2', '\x80', '\xae', 0};
    assert_string_equal(text_escape(out, sizeof out, right_to_left), "\\xe2\\x80\\xae");
    for (int round = 0; round < 20000; round++) {
        for (size_t i = 0; i < sizeof text; i++)
            text[i] =
                (char)(random_below(&seed, 2) ? 0x80 | random_next(&seed) : random_next(&seed));
        text[sizeof text - 1] = '\0';
        AUTO_JSON json_t *valid = json_string(text_escape(out, sizeof out, text));
        assert_non_null(valid);
        assert_null(strpbrk(out, "\n\r\x1b\x7f"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_read_as_people_type_them),
        cmocka_unit_test(names_need_no_quoting),
        cmocka_unit_test(escaped_text_is_one_line_of_utf8),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
