#include "client/ctl/progress.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "proto/text.h"

#define INTERVAL (250 * MILLISECOND)

static atomic_bool on_screen;

void progress_begin(struct progress_line *line, const char *label, uint64_t total) {
    uint64_t now = now_ns();
    /* A job in the background would write over what its user is typing. */
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    bool wanted = isatty(STDERR_FILENO) && (foreground <= 0 || foreground == getpgrp());

    *line = (struct progress_line){.label = label,
                                   .total = total,
                                   .began_at = now,
                                   .shown_at = now,
                                   .due_at = wanted ? now + INTERVAL : NEVER};
}

static struct rate_text speed_text(uint64_t bytes, uint64_t ns) {
    struct rate_text result;
    double rate = (double)bytes / (double)MAX(ns, 1);

    snprintf(result.text, sizeof result.text, "%.2f %s", rate < 1 ? rate * 1000 : rate,
             rate < 1 ? "MB/s" : "GB/s");
    return result;
}

void progress_show(struct progress_line *line, uint64_t bytes) {
    uint64_t now = line->due_at == NEVER ? 0 : now_ns();
    struct winsize screen = {0};
    char share[48] = "";
    char text[256];

    if (now < line->due_at)
        return;
    if (line->total)
        snprintf(share, sizeof share, " of %s (%d%%)", SIZE_TEXT(line->total),
                 (int)(100 * (double)bytes / (double)line->total));
    snprintf(text, sizeof text, "%s: %s%s, %s", line->label, SIZE_TEXT(bytes), share,
             bytes > line->shown_bytes
                 ? speed_text(bytes - line->shown_bytes, now - line->shown_at).text
                 : "waiting");
    ioctl(STDERR_FILENO, TIOCGWINSZ, &screen);
    fprintf(stderr, "\r%.*s\033[K", screen.ws_col ? screen.ws_col - 1 : 79, text);
    on_screen = true;
    line->shown_at = now;
    line->shown_bytes = bytes;
    line->due_at = now + INTERVAL;
}

void progress_end(void) {
    if (atomic_exchange(&on_screen, false))
        fputs("\r\033[K", stderr);
}

struct rate_text progress_rate(const struct progress_line *line, uint64_t bytes) {
    uint64_t ns = now_ns() - line->began_at;
    struct rate_text result;

    snprintf(result.text, sizeof result.text, "%s in %.2f s, %s", SIZE_TEXT(bytes),
             (double)ns / SECOND, speed_text(bytes, ns).text);
    return result;
}
