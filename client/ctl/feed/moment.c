#include "client/ctl/feed/moment.h"

#include <ctype.h>
#include <string.h>

#include "proto/error.h"

#define SECONDS_MAX (INT64_MAX / SECOND - 1)

/* Reads an optional ".25" as billionths, and returns the rest. */
static const char *read_fraction(const char *text, uint64_t *billionths) {
    *billionths = 0;
    if (*text != '.')
        return text;
    for (uint64_t weight = SECOND / 10; isdigit((unsigned char)*++text); weight /= 10)
        *billionths += weight * (uint64_t)(*text - '0');
    return text;
}

/* Reads "12.25" as billionths, and returns the rest or NULL. */
static const char *read_decimal(const char *text, uint64_t *billionths) {
    char *rest;
    uint64_t whole = strtoull(text, &rest, 10);

    if (!isdigit((unsigned char)*text) || whole > SECONDS_MAX)
        return NULL;
    text = read_fraction(rest, billionths);
    *billionths += whole * SECOND;
    return text;
}

static bool read_ago(const char *text, uint64_t now, uint64_t *moment) {
    static const struct {
        const char *name;
        uint64_t milliseconds;
    } units[] = {{"ms", 1}, {"s", 1000}, {"m", 60000}, {"min", 60000}, {"h", 3600000}};
    uint64_t count;

    text = read_decimal(text + (*text == '-'), &count);
    for (size_t i = 0; text && i < COUNT_OF(units); i++)
        if (strcmp(text + strspn(text, " "), units[i].name) == 0) {
            unsigned __int128 span = (unsigned __int128)count * units[i].milliseconds / 1000;
            *moment = span < now ? now - (uint64_t)span : 0;
            return true;
        }
    return false;
}

static bool read_date(const char *text, uint64_t *moment) {
    struct tm date = {.tm_isdst = -1};
    struct tm zone = {0};

    text = strptime(text, "%Y-%m-%d", &date);
    if (!text || (*text != 'T' && *text != ' ') || !(text = strptime(text + 1, "%T", &date)))
        return false;
    text = read_fraction(text, moment);
    bool zoned = *text;
    if (zoned && (!(text = strptime(text, "%z", &zone)) || *text))
        return false;

    int day = date.tm_mday;
    time_t seconds = zoned ? timegm(&date) - zone.tm_gmtoff : mktime(&date);
    *moment += (uint64_t)seconds * SECOND;
    /* Both calls turn 30 February into a day of March. */
    return date.tm_mday == day && seconds >= 0 && (uint64_t)seconds <= SECONDS_MAX;
}

int parse_moment(const char *text, uint64_t now, uint64_t *moment) {
    const char *rest = *text == '@' ? read_decimal(text + 1, moment) : NULL;

    if ((rest && !*rest) || read_ago(text, now, moment) || read_date(text, moment))
        return 0;
    return fail(-EINVAL,
                "\"%.64s\" is not a time such as 2031-05-17T09:30:00Z, @1936776600.5 or 10s (ago)",
                text);
}
