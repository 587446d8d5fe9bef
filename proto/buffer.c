#include "proto/buffer.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/error.h"

static const char *const memory_names[] = {"host", "gpu", NULL};

static const struct {
    const char *name, *dtype;
    uint64_t size;
} known_types[] = {
    {"bool", "|b1", 1},         {"int8", "|i1", 1},          {"uint8", "|u1", 1},
    {"int16", "<i2", 2},        {"uint16", "<u2", 2},        {"int32", "<i4", 4},
    {"uint32", "<u4", 4},       {"int64", "<i8", 8},         {"uint64", "<u8", 8},
    {"float16", "<f2", 2},      {"float32", "<f4", 4},       {"float64", "<f8", 8},
    {"float128", "<f16", 16},   {"complex64", "<c8", 8},     {"complex128", "<c16", 16},
    {"complex256", "<c32", 32}, {"bfloat16", "bfloat16", 2},
};

/* Numbers, by name or as an optional byte order, a kind and a size. */
static bool parse_number_type(const char *text, const char *code, char *dtype, uint64_t *size) {
    for (size_t i = 0; i < COUNT_OF(known_types); i++) {
        const char *known = known_types[i].dtype;
        if (strcmp(text, known_types[i].name) != 0 &&
            (isalpha(*known) || strcmp(code, known + 1) != 0))
            continue;
        snprintf(dtype, DTYPE_SIZE, "%s", known);
        if (*text == '>' && *known == '<')
            *dtype = '>';
        *size = known_types[i].size;
        return true;
    }
    return false;
}

/* Strings and raw bytes of a fixed length, and times with their unit, as in "M8[ns]". */
static bool parse_other_type(const char *text, const char *code, char *dtype, uint64_t *size) {
    char *end;

    if (!*code || !strchr("SVUMm", *code) || code[1] < '1' || code[1] > '9' ||
        strlen(code) + 2 > DTYPE_SIZE)
        return false;
    *size = strtoull(code + 1, &end, 10) * (*code == 'U' ? 4 : 1);
    if (tolower(*code) == 'm') {
        size_t unit = *end == '[' ? strspn(end + 1, "0123456789YMWDhmsunpfa") : 0;
        if (*size != 8 || (*end && (!unit || strcmp(end + 1 + unit, "]") != 0)))
            return false;
    } else if (*end) {
        return false;
    }
    char order = *text == '>' ? '>' : '<';
    snprintf(dtype, DTYPE_SIZE, "%c%s", strchr("SV", *code) ? '|' : order, code);
    return true;
}

int dtype_parse(const char *text, char dtype[DTYPE_SIZE], uint64_t *item_size) {
    const char *code = text + (*text && strchr("<>|=", *text));
    char found[DTYPE_SIZE] = "";

    if (!parse_number_type(text, code, found, item_size) &&
        !parse_other_type(text, code, found, item_size))
        return fail(-EINVAL, "\"%.32s\" is no dtype of a fixed size, such as float32 or <f4", text);
    memcpy(dtype, found, DTYPE_SIZE);
    return 0;
}

int buffer_spec_complete(struct buffer_spec *spec) {
    uint64_t size;

    if (!*spec->dtype)
        return spec->dimensions ? fail(-EINVAL, "a shape needs a dtype") : 0;
    TRY(dtype_parse(spec->dtype, spec->dtype, &size));
    if (!spec->dimensions && spec->size && spec->size != size) {
        if (spec->size % size)
            return fail(-EINVAL, "%" PRIu64 " bytes are no whole number of items of dtype %s",
                        spec->size, spec->dtype);
        spec->shape[spec->dimensions++] = spec->size / size;
    }
    for (uint32_t i = 0; i < spec->dimensions; i++)
        if (__builtin_mul_overflow(size, spec->shape[i], &size) || spec->shape[i] > INT64_MAX ||
            size > INT64_MAX)
            return fail(-EOVERFLOW, "the shape is too large for any machine");
    if (spec->size && spec->size != size)
        return fail(-EINVAL, "the dtype and the shape make %" PRIu64 " bytes, not %" PRIu64, size,
                    spec->size);
    spec->size = size;
    return 0;
}

static int read_shape(const json_t *shape, struct buffer_spec *spec) {
    const json_t *length;
    size_t i;

    if (!json_is_array(shape) || json_array_size(shape) > DIMENSIONS_MAX)
        return fail(-EINVAL, "the shape must be a list of at most %d lengths", DIMENSIONS_MAX);
    json_array_foreach(shape, i, length) {
        if (!json_is_integer(length) || json_integer_value(length) < 0)
            return fail(-EINVAL, "the shape's lengths must be whole numbers, 0 or more");
        spec->shape[spec->dimensions++] = (uint64_t)json_integer_value(length);
    }
    return 0;
}

int buffer_spec_read(const json_t *message, struct buffer_spec *spec) {
    const json_t *shape = json_object_get(message, "shape");
    const char *memory = "host";
    const char *dtype = NULL;
    uint64_t item_size;

    *spec = (struct buffer_spec){0};
    TRY(field_number(message, "size", shape ? OPTIONAL : REQUIRED, &spec->size));
    TRY(field_string(message, "memory", OPTIONAL, &memory));
    int on_gpu = parse_choice(memory, memory_names);
    if (on_gpu < 0)
        return fail_in(on_gpu, "memory");
    spec->on_gpu = (uint32_t)on_gpu;
    if (!json_is_null(json_object_get(message, "dtype")))
        TRY(field_string(message, "dtype", OPTIONAL, &dtype));
    if (dtype)
        TRY(dtype_parse(dtype, spec->dtype, &item_size));
    if (shape)
        TRY(read_shape(shape, spec));
    return buffer_spec_complete(spec);
}

int buffer_spec_write(json_t *message, const struct buffer_spec *spec) {
    TRY(fields_add(message,
                   json_pack("{s:s, s:o, s:[]}", "memory", memory_names[!!spec->on_gpu], "dtype",
                             *spec->dtype ? json_text(spec->dtype) : json_null(), "shape")));
    for (uint32_t i = 0; i < spec->dimensions; i++)
        if (json_array_append_new(json_object_get(message, "shape"),
                                  json_integer((json_int_t)MIN(spec->shape[i], INT64_MAX))) < 0)
            return fail_memory();
    return field_set_number(message, "size", spec->size);
}

int buffer_check_region(const struct buffer_state *state, const char *role, uint64_t offset,
                        uint64_t *size) {
    uint64_t whole = state->spec.size;

    if (offset > whole || *size > whole - offset)
        return fail(-ERANGE,
                    "the %s, %" PRIu64 " bytes at offset %" PRIu64 ", passes the end of buffer %s, "
                    "which has %" PRIu64,
                    role, *size, offset, buffer_label(state), whole);
    if (!*size)
        *size = whole - offset;
    return 0;
}

int buffer_fail_frozen(const struct buffer_state *state) {
    return fail(-EROFS, "buffer %s is frozen, and cannot be a destination", buffer_label(state));
}
