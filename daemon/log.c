#include "daemon/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "proto/error.h"
#include "proto/text.h"

void log_line(int priority, const char *feed, const char *format, ...) {
    char text[ERROR_MAX];
    char line[2 * ERROR_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_escape(line, sizeof line, text);
    if (feed)
        fprintf(stderr, "gpustaged: feed %s: %s\n", feed, line);
    else
        fprintf(stderr, "gpustaged: %s\n", line);
}
