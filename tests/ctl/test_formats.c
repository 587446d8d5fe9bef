/* The parsers of .dada headers and of times. */
#include "tests/support/support.h"

#include "client/ctl/feed/dada.h"
#include "client/ctl/feed/moment.h"

/* As replay does: from no bytes on, each time with exactly as many as were asked for. */
static int parse_file(const char *file, size_t size, struct dada_header *header) {
    for (size_t wanted = 0;; wanted = header->size) {
        size_t given = MIN(wanted, size);
        AUTO_FREE char *copy = malloc(given + !given);
        int r = dada_parse(memcpy(copy, file, given), given, wanted > size, header);
        if (r)
            return r;
        assert_true(header->size > given);
    }
}

static void damaged_headers_are_refused_or_survive_a_round_trip(void **state) {
    static const char text[] = "HEADER DADA # a\r\nHDR_SIZE 256\n  SOURCE\tJ0437 4715\nBW -16\nX\n";
    static const char spice[] = "\0\n\r\t #09\xff\x1b";
    unsigned accepted = 0;
    uint64_t seed = 1;

    for (int round = 0; round < 5000; round++) {
        char file[5000] = "";
        struct dada_header header;
        struct dada_header again;

        memcpy(file, text, sizeof text);
        for (uint64_t i = random_below(&seed, 4); i; i--)
            file[random_below(&seed, sizeof text)] = spice[random_below(&seed, sizeof spice)];
        if (parse_file(file, random_below(&seed, 2 * sizeof file) % sizeof file, &header) < 0)
            continue;
        accepted++;

        struct gpustage_key keys[sizeof text];
        struct gpustage_run run = {.header = keys};
        AUTO_FREE char *written = NULL;
        const char *key;
        json_t *value;
        size_t size;
        json_object_foreach(header.keys, key, value)
            keys[run.keys++] = (struct gpustage_key){key, json_string_value(value)};
        ok(dada_format(&run, &(struct dada_part){0}, &written, &size));
        assert_int_equal(parse_file(written, size, &again), 1);
        assert_int_equal(again.size, size);
        json_object_foreach(header.keys, key, value)
            if (strcmp(key, "HDR_SIZE") != 0 && !strchr(json_string_value(value), '\x1b'))
                assert_true(json_equal(value, json_object_get(again.keys, key)));
        json_decref(header.keys);
        json_decref(again.keys);
    }
    assert_true(accepted > 1000);
}

static void times_are_read_as_people_type_them(void **state) {
    static const uint64_t now = 1000000000 * SECOND;
    static const struct {
        const char *text;
        uint64_t moment;
    } good[] = {
        {"2001-09-09T01:46:40Z", now},      {"2001-09-09 03:46:40.25+02:00", now + SECOND / 4},
        {"2001-09-08T20:46:40", now},       {"@1000000000.000000001", now + 1},
        {"1.5s", now - 1500 * MILLISECOND}, {"-5m", now - 300 * SECOND},
        {"20 ms", now - 20 * MILLISECOND},  {"999999999h", 0},
    };
    static const char *const bad[] = {
        "", "10", "@", "@1x", "2001-02-30T00:00:00Z", "2001-09-09", "@99999999999999999999", "1d"};
    uint64_t moment;

    setenv("TZ", "EST5", 1);
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        ok(parse_moment(good[i].text, now, &moment));
        assert_int_equal(moment, good[i].moment);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        refused(parse_moment(bad[i], now, &moment), -EINVAL, "is not a time");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_headers_are_refused_or_survive_a_round_trip),
        cmocka_unit_test(times_are_read_as_people_type_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
