#include "client/ctl/watch/watch.h"

#include <stdarg.h>
#include <stdio.h>

#include "client/lib/connection.h"

#define PATIENCE (5 * SECOND)

int watch_fetch(struct invocation *invocation, json_t **status) {
    TRY(invocation_connect(invocation));
    int r = connection_call_until(invocation->connection, json_pack("{s:s}", "op", "status"),
                                  CALL_REPEATABLE | CALL_INTERRUPTIBLE, now_ns() + PATIENCE, status,
                                  NULL);
    if (r < 0)
        gpustage_disconnect(TAKE(invocation->connection));
    return r;
}

void print_line(const char *format, ...) {
    char text[ERROR_MAX];
    char line[4 * ERROR_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    puts(text_escape(line, sizeof line, text));
}
