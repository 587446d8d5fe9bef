#include "daemon/control/bulk.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "proto/error.h"

/* Loops over this many bytes become vector instructions. */
#define BLOCK 32
#define DIGITS_MAX 19

static const char *const bulk_keys[] = {"data", "indices", "ranges", "rows"};

static bool is_space(char c) {
    return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}

static bool is_sign(char c) {
    return c == ',' || c == '[' || c == ']';
}

/* Where a string or a list ends. NULL if it has escapes or strings, which are jansson's to read. */
static const char *value_end(const char *at, const char *end) {
    if (at == end)
        return NULL;
    const char *quote = memchr(at + 1, '"', (size_t)(end - at - 1));
    size_t size = (size_t)((quote ? quote : end) - at);
    if (*at == '"')
        return quote && !memchr(at, '\\', size) ? quote + 1 : NULL;
    const char *last = *at == '[' ? memrchr(at, ']', size) : NULL;
    return last ? last + 1 : NULL;
}

static bool take_field(const char *key, size_t key_size, const char *at, const char *end,
                       struct bulk *bulk) {
    for (size_t i = 0; i < COUNT_OF(bulk_keys); i++) {
        if (key_size != strlen(bulk_keys[i]) || memcmp(key, bulk_keys[i], key_size) != 0)
            continue;
        while (at < end && is_space(*at))
            at++;
        if ((end = value_end(at, end)))
            *bulk = (struct bulk){bulk_keys[i], at, (size_t)(end - at)};
        return true;
    }
    return false;
}

/* Looks among the fields of the outer object. */
static void find(const char *text, size_t size, struct bulk *bulk) {
    size_t string = 0;
    size_t length = 0;
    int depth = 0;

    *bulk = (struct bulk){0};
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '"') {
            for (string = ++i; i < size && text[i] != '"'; i++)
                i += text[i] == '\\';
            length = i - string;
        } else if (text[i] == ':' && depth == 1 &&
                   take_field(text + string, length, text + i + 1, text + size, bulk)) {
            return;
        } else {
            depth += (text[i] == '{') - (text[i] == '}');
        }
    }
}

static json_t *load_around(const char *text, size_t size, const struct bulk *bulk) {
    size_t before = (size_t)(bulk->text - text);
    size_t after = size - before - bulk->size;
    AUTO_FREE char *rest = malloc(before + after + sizeof "\"\"");

    if (!rest)
        return NULL;
    char *at = mempcpy(rest, text, before);
    at = stpcpy(at, "\"\"");
    at = mempcpy(at, bulk->text + bulk->size, after);
    return json_loadb(rest, (size_t)(at - rest), JSON_REJECT_DUPLICATES, NULL);
}

json_t *bulk_load(const char *text, size_t size, struct bulk *bulk, json_error_t *error) {
    find(text, size, bulk);
    json_t *body = bulk->key ? load_around(text, size, bulk) : NULL;
    if (body)
        return body;
    /* An error, too, has to name its place in the whole text. */
    bulk->key = NULL;
    return json_loadb(text, size, JSON_REJECT_DUPLICATES, error);
}

static int hash_list(const struct bulk *bulk, uint64_t *hash) {
    AUTO_FREE char *compact = malloc(bulk->size);
    size_t size = 0;

    if (!compact)
        return fail_memory();
    /* Neither end of it is a space. One that parts two digits stays. */
    for (size_t i = 0; i < bulk->size; i++) {
        const char *at = bulk->text + i;
        bool spacing = size && is_space(*at) &&
                       (is_sign(compact[size - 1]) || is_sign(at[1]) || is_space(at[1]));
        if (!spacing)
            compact[size++] = *at;
    }
    *hash = XXH3_64bits(compact, size);
    return 0;
}

int bulk_hash(const struct bulk *bulk, uint64_t *hash) {
    if (bulk->key && *bulk->text == '[')
        return hash_list(bulk, hash);
    *hash = bulk->key ? XXH3_64bits(bulk->text, bulk->size) : 0;
    return 0;
}

/*
 * Gives the text of a field. One that jansson has read is written out again, in `*own`. Either way
 * a byte that ends a scan follows it: the outer object's brace, or a terminator.
 */
static int text_of(const struct bulk *bulk, const json_t *body, const char *key, struct bulk *field,
                   char **own) {
    if (bulk->key && strcmp(bulk->key, key) == 0) {
        *field = *bulk;
        return 0;
    }
    if (!json_object_get(body, key))
        return fail(-EINVAL, "the field \"%s\" is missing", key);
    *own = json_dumps(json_object_get(body, key), JSON_COMPACT | JSON_ENCODE_ANY);
    if (!*own)
        return fail_memory();
    *field = (struct bulk){key, *own, strlen(*own)};
    return 0;
}

/* Above 15 for what is no hex digit. */
static inline uint8_t digit_value(uint8_t digit) {
    uint8_t number = digit - '0';
    uint8_t letter = (digit | 0x20) - 'a';
    return (number < 10 ? number : 16) ^ (letter < 6 ? (uint8_t)(letter + 10) ^ 16 : 0);
}

static inline bool decode(uint8_t *restrict bytes, const uint8_t *restrict digits, size_t size) {
    uint8_t seen = 0;

    for (size_t i = 0; i < size; i++) {
        uint8_t high = digit_value(digits[2 * i]);
        uint8_t low = digit_value(digits[2 * i + 1]);
        bytes[i] = (uint8_t)(high << 4 | low);
        seen |= high | low;
    }
    return seen < 16;
}

int bulk_bytes(const struct bulk *bulk, const json_t *body, const char *key, void **bytes,
               uint64_t *size) {
    AUTO_FREE char *own = NULL;
    struct bulk field = {0};

    TRY(text_of(bulk, body, key, &field, &own));
    if (*field.text != '"')
        return fail(-EINVAL, "the field \"%s\" must be a string", key);
    const uint8_t *digits = (const uint8_t *)field.text + 1;
    size_t count = *size = field.size / 2 - 1;
    uint8_t *out = *bytes = malloc(count + 1);
    if (!out)
        return fail_memory();

    size_t done = count % BLOCK;
    bool valid = field.size % 2 == 0 && decode(out, digits, done);
    for (; valid && done < count; done += BLOCK)
        valid = decode(out + done, digits + 2 * done, BLOCK);
    return valid ? 0 : fail(-EINVAL, "the field \"%s\" must be two hex digits for each byte", key);
}

/* Takes this sign, and the space after it, if it comes next. */
static bool take_sign(const char **at, char sign) {
    if (**at != sign)
        return false;
    do
        ++*at;
    while (is_space(**at));
    return true;
}

/* Takes a signed whole number of 64 bits that ends its entry. */
static bool take_number(const char **from, uint64_t *value) {
    bool negative = **from == '-';
    const char *first = *from + negative;
    const char *at = first;
    uint64_t number = 0;

    for (; (uint8_t)(*at - '0') < 10; at++)
        number = 10 * number + (uint8_t)(*at - '0');
    if (at == first || at - first > DIGITS_MAX || (*first == '0' && at - first > 1) ||
        number > (uint64_t)INT64_MAX + negative)
        return false;
    while (is_space(*at))
        at++;
    *value = negative ? -number : number;
    *from = at;
    return *at == ',' || *at == ']';
}

static bool take_entry(const char **at, size_t width, uint64_t *values) {
    if (width == 1)
        return take_number(at, values);
    for (size_t i = 0; i < width; i++)
        if (!take_sign(at, i ? ',' : '[') || !take_number(at, &values[i]))
            return false;
    return take_sign(at, ']');
}

int bulk_numbers(const struct bulk *bulk, const json_t *body, const char *key, size_t width,
                 uint64_t **values, uint64_t *count) {
    AUTO_FREE char *own = NULL;
    struct bulk field = {0};
    uint64_t n = 0;

    TRY(text_of(bulk, body, key, &field, &own));
    const char *at = field.text;
    if (!take_sign(&at, '['))
        return fail(-EINVAL, "the field \"%s\" must be a list", key);
    /* Each number takes a digit and a sign. */
    *values = reallocarray(NULL, field.size / 2 + 1, sizeof **values);
    if (!*values)
        return fail_memory();
    for (; *at != ']'; n++)
        if ((n && !take_sign(&at, ',')) || !take_entry(&at, width, *values + n * width))
            return fail(-EINVAL, "entry %" PRIu64 " of \"%s\" must be %s", n, key,
                        width == 1 ? "a whole number" : "[to, from, size]");
    *count = n;
    if (at + 1 != field.text + field.size)
        return fail(-EINVAL, "the request is not valid JSON: \"%s\" is more than one list", key);
    return 0;
}

static inline void encode(uint8_t *restrict digits, const uint8_t *restrict bytes, size_t size) {
    for (size_t i = 0; i < size; i++) {
        uint8_t high = bytes[i] >> 4;
        uint8_t low = bytes[i] & 15;
        digits[2 * i] = high + (high < 10 ? '0' : 'a' - 10);
        digits[2 * i + 1] = low + (low < 10 ? '0' : 'a' - 10);
    }
}

char *bulk_dump(const json_t *answer, const void *bytes, size_t size) {
    AUTO_FREE char *others = json_dumps(answer, JSON_COMPACT);
    char *text = others ? malloc(sizeof "\"data\":\"\"," + 2 * size + strlen(others)) : NULL;

    if (!text)
        return NULL;
    uint8_t *digits = (uint8_t *)stpcpy(text, "{\"data\":\"");
    encode(digits, bytes, size % BLOCK);
    for (size_t done = size % BLOCK; done < size; done += BLOCK)
        encode(digits + 2 * done, (const uint8_t *)bytes + done, BLOCK);
    stpcpy(stpcpy((char *)digits + 2 * size, "\","), others + 1);
    return text;
}
