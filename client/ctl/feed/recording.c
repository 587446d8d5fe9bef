#include "client/ctl/feed/recording.h"

#include <inttypes.h>
#include <string.h>

#include "client/ctl/feed/dada.h"
#include "client/ctl/feed/format.h"
#include "client/ctl/output.h"
#include "client/ctl/progress.h"

/* For a path that could be opened, and what we add to it. */
#define PATH_SIZE (PATH_MAX + 32)
#define GAPS_HEADING "cause\trun\tsequence\tpages\toffset\tbytes\tfile\n"

struct recording {
    struct recording_options options;
    const char *path;
    enum format format;
    bool is_stream;
    uint64_t page_size;
    struct recording_totals totals;

    pthread_mutex_t lock;  /* held to change these two, and by another thread to use them */
    struct output *output; /* NULL between files */
    struct output *gaps;   /* NULL until there is something to log */
    char gaps_path[PATH_SIZE];
    uint64_t name_number;

    bool in_run, in_file;
    struct gpustage_run *run;        /* our own copy */
    struct dada_part part;           /* the open file, or the next */
    uint64_t sequence;               /* of the page that is due */
    struct gpustage_page short_page; /* the page before, if its flags have SHORT */
};

static struct gpustage_run *copy_run(const struct gpustage_run *run) {
    size_t size = sizeof *run + run->keys * sizeof *run->header;

    for (size_t i = 0; i < run->keys; i++)
        size += strlen(run->header[i].key) + strlen(run->header[i].value) + 2;
    struct gpustage_run *copy = malloc(size);
    if (!copy)
        return NULL;
    struct gpustage_key *keys = (struct gpustage_key *)(copy + 1);
    char *text = (char *)(keys + run->keys);
    *copy = *run;
    copy->header = keys;
    for (size_t i = 0; i < run->keys; i++) {
        keys[i].key = text;
        keys[i].value = text = stpcpy(text, run->header[i].key) + 1;
        text = stpcpy(text, run->header[i].value) + 1;
    }
    return copy;
}

int recording_create(const struct invocation *invocation, const struct recording_options *options,
                     struct recording **out) {
    AUTO(recording_free) struct recording *recording = malloc(sizeof *recording);
    if (!recording)
        return fail_memory();
    *recording = (struct recording){
        .options = *options, .path = invocation->operands[1], .lock = PTHREAD_MUTEX_INITIALIZER};

    TRY(format_of(invocation, &recording->format));
    if (recording->format == FORMAT_PCAP)
        return fail(-EINVAL, "pages can be saved as raw or .dada, but not as pcap");
    TRY(output_create(recording->path, &recording->output));
    recording->is_stream = !recording->output->is_file;
    if (recording->is_stream && options->split)
        return fail(-EINVAL, "--split needs a file, which %s is not", recording->output->name);
    if (!recording->is_stream) {
        snprintf(recording->gaps_path, PATH_SIZE, "%s.gaps", recording->path);
        if (access(recording->gaps_path, F_OK) == 0)
            return fail(-EEXIST,
                        "%s exists from an earlier recording: remove it or give another name",
                        recording->gaps_path);
    }
    *out = TAKE(recording);
    return 0;
}

void recording_free(struct recording *recording) {
    if (!recording)
        return;
    output_free(recording->output);
    output_free(recording->gaps);
    free(recording->run);
    free(recording);
}

bool recording_takes_runs(const struct recording *recording) {
    return !recording->is_stream || recording->format != FORMAT_DADA;
}

/* A name that is taken is passed over: stopping here would lose data. */
static int create_further_file(struct recording *recording) {
    const char *extension = path_extension(recording->path);

    for (;;) {
        char path[PATH_SIZE];
        snprintf(path, sizeof path, "%.*s_%06" PRIu64 "%s", (int)(extension - recording->path),
                 recording->path, ++recording->name_number, extension);
        LOCKED(&recording->lock);
        int r = output_create(path, &recording->output);
        if (r != -EEXIST)
            return r;
        complain("%s exists, so its number is passed over", path);
    }
}

/* The header is written before the payload, and again when the payload's size is known. */
static int write_header(struct recording *recording, bool again) {
    struct dada_part part = recording->part;
    AUTO_FREE char *header = NULL;
    size_t size;

    if (recording->format != FORMAT_DADA)
        return 0;
    if (!again)
        part.size = recording->options.split;
    TRY(dada_format(recording->run, &part, &header, &size));
    return again ? output_patch(recording->output, 0, header, size)
                 : output_write(recording->output, header, size);
}

static int close_file(struct recording *recording) {
    if (!recording->in_file)
        return 0;
    recording->in_file = false;
    TRY(write_header(recording, true));
    TRY(output_sync(recording->output));
    recording->part = (struct dada_part){.number = recording->part.number + 1,
                                         .offset = recording->part.offset + recording->part.size};
    LOCKED(&recording->lock);
    if (!recording->is_stream)
        output_free(TAKE(recording->output));
    return 0;
}

/* Makes sure of an open file that has room. */
static int open_file(struct recording *recording) {
    if (recording->options.split && recording->part.size == recording->options.split)
        TRY(close_file(recording));
    if (recording->in_file)
        return 0;
    if (!recording->output)
        TRY(create_further_file(recording));
    TRY(write_header(recording, false));
    TRY(output_keep(recording->output));
    recording->in_file = true;
    recording->totals.files++;
    return 0;
}

static uint64_t room_left(const struct recording *recording) {
    return recording->options.limit - recording->totals.bytes;
}

/* Adds payload, or zeros if `bytes` is NULL, as far as the limit allows. */
static int append(struct recording *recording, const char *bytes, uint64_t size) {
    uint64_t split = recording->options.split;

    size = MIN(size, room_left(recording));
    for (uint64_t done = 0, piece; done < size; done += piece) {
        TRY(open_file(recording));
        piece = split ? MIN(size - done, split - recording->part.size) : size - done;
        TRY(bytes ? output_write(recording->output, bytes + done, piece)
                  : output_zeros(recording->output, piece));
        recording->part.size += piece;
        recording->totals.bytes += piece;
    }
    return 0;
}

/* Logs something about the `bytes` that are written next. */
static int note(struct recording *recording, const char *cause, uint64_t sequence, uint64_t pages,
                uint64_t bytes) {
    char name[4 * NAME_MAX + 1];
    char line[sizeof name + 256];

    if (bytes || !recording->in_file)
        TRY(open_file(recording));
    if (recording->is_stream) {
        complain("%s: run %" PRIu64 ", sequence %" PRIu64 ", %" PRIu64 " pages, at byte %" PRIu64,
                 cause, recording->run->number, sequence, pages, recording->output->size);
        return 0;
    }
    if (!recording->gaps) {
        LOCKED(&recording->lock);
        TRY(output_create(recording->gaps_path, &recording->gaps));
        TRY(output_write(recording->gaps, GAPS_HEADING, strlen(GAPS_HEADING)));
        TRY(output_keep(recording->gaps));
    }
    snprintf(line, sizeof line,
             "%s\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\t%s\n", cause,
             recording->run->number, sequence, pages, recording->output->size,
             MIN(bytes, room_left(recording)),
             text_escape(name, sizeof name, basename(recording->output->name)));
    return output_write(recording->gaps, line, strlen(line));
}

static int fill_gap(struct recording *recording, const char *cause, uint64_t end_sequence) {
    uint64_t pages = excess(end_sequence, recording->sequence);
    uint64_t bytes = MIN(pages, INT64_MAX / recording->page_size) * recording->page_size;

    if (!pages || !room_left(recording))
        return 0;
    TRY(note(recording, cause, recording->sequence, pages, bytes));
    recording->totals.pages_missing += pages;
    recording->sequence = end_sequence;
    return append(recording, NULL, bytes);
}

/*
 * The run goes on after a short page. If packets are missing from it, they keep their place.
 * Otherwise its producer had no more to say, and zeros would be bytes that were never sent.
 */
static int follow_short_page(struct recording *recording) {
    struct gpustage_page page = recording->short_page;

    recording->short_page.flags = 0;
    if (!(page.flags & GPUSTAGE_PAGE_SHORT))
        return 0;
    if (page.flags & GPUSTAGE_PAGE_INCOMPLETE)
        return append(recording, NULL, recording->page_size - page.length);
    return note(recording, "short", page.sequence, 1, 0);
}

/* Fills the gap before `sequence`, of which the last `lost` pages never reached the ring. */
static int advance_to(struct recording *recording, uint64_t sequence, uint64_t lost) {
    TRY(fill_gap(recording, "overwritten", sequence - lost));
    return fill_gap(recording, "lost", sequence);
}

static int note_flags(struct recording *recording, const struct gpustage_page *page) {
    uint32_t flags = page->flags;

    recording->totals.pages_flagged += (flags & ~(GPUSTAGE_PAGE_SHORT | GPUSTAGE_PAGE_GAP)) != 0;
    if (flags & GPUSTAGE_PAGE_GAP_UNKNOWN)
        TRY(note(recording, "unknown", page->sequence, 0, 0));
    if (flags & GPUSTAGE_PAGE_INCOMPLETE)
        TRY(note(recording, "incomplete", page->sequence, 1, page->length));
    if (flags & GPUSTAGE_PAGE_DAMAGED)
        TRY(note(recording, "damaged", page->sequence, 1, page->length));
    return 0;
}

/* Returns how many pages were written in full. Plain pages in a row take one write. */
static int write_pages(struct recording *recording, const struct taken *taken) {
    const struct gpustage_page *table = taken->table;
    uint64_t page_size = recording->page_size;

    for (uint32_t first = 0, end = 1; first < taken->pages; first = end++) {
        while (end < taken->pages && table[end - 1].length == page_size && !table[end].flags)
            end++;
        uint64_t size = (end - first - 1) * page_size + table[end - 1].length;
        TRY(follow_short_page(recording));
        TRY(advance_to(recording, table[first].sequence, table[first].lost_before));
        uint64_t room = room_left(recording);
        if (room)
            TRY(note_flags(recording, &table[first]));
        TRY(append(recording, taken->data + first * page_size, size));
        if (size > room)
            return (int)(first + room / page_size);
        recording->sequence = table[end - 1].sequence + 1;
        recording->short_page = table[end - 1];
    }
    return (int)taken->window.pages;
}

static int begin_run(struct recording *recording, const struct taken *taken) {
    const struct gpustage_run *run = taken->window.run;

    free(recording->run);
    if (!(recording->run = copy_run(run)))
        return fail_memory();
    recording->in_run = true;
    recording->sequence = taken->first_sequence;
    recording->short_page.flags = 0;
    recording->part = (struct dada_part){.offset = (taken->first_sequence - run->first_sequence) *
                                                   recording->page_size};
    TRY(open_file(recording));
    recording->totals.pages_missing += taken->missed_earlier;
    if (taken->missed_earlier)
        TRY(note(recording, "earlier", taken->window.missed_from, taken->missed_earlier, 0));
    return 0;
}

/* With a cause, the run did not end as it should. */
static int end_run(struct recording *recording, const char *cause) {
    if (cause)
        TRY(note(recording, cause, recording->sequence, 0, 0));
    recording->totals.runs_aborted += cause != NULL;
    recording->totals.runs++;
    recording->in_run = false;
    return close_file(recording);
}

int recording_turn_to(struct recording *recording, const struct taken *taken) {
    if (recording->in_run && recording->run->number != taken->window.run->number)
        return end_run(recording, "cut");
    return 0;
}

int recording_write(struct recording *recording, const struct taken *taken, uint64_t page_size) {
    const struct gpustage_window *window = &taken->window;

    recording->page_size = page_size;
    TRY(recording_turn_to(recording, taken));
    if (!recording->in_run)
        TRY(begin_run(recording, taken));
    int pages = write_pages(recording, taken);
    if (pages < (int)window->pages)
        return pages;

    /* The pages of an overwritten window, and those lost at the end of the run. */
    if (recording->sequence < taken->end_sequence)
        TRY(follow_short_page(recording));
    TRY(advance_to(recording, taken->end_sequence, window->lost_after));
    if (window->flags & GPUSTAGE_WINDOW_LAST)
        TRY(end_run(recording, window->flags & GPUSTAGE_WINDOW_ABORTED ? "aborted" : NULL));
    return pages;
}

int recording_sync(struct recording *recording) {
    LOCKED(&recording->lock);
    if (recording->output)
        TRY(output_sync(recording->output));
    return recording->gaps ? output_sync(recording->gaps) : 0;
}

int recording_finish(struct recording *recording) {
    TRY(close_file(recording));
    return recording_sync(recording);
}

const struct recording_totals *recording_totals(const struct recording *recording) {
    return &recording->totals;
}

void recording_report(const struct recording *recording, const char *verb, const char *amount) {
    const struct recording_totals *totals = &recording->totals;

    progress_end();
    if (recording->is_stream)
        fprintf(stderr, "%s %s\n", verb, amount);
    else
        printf("%s %s, to %" PRIu64 " file%s\n", verb, amount, totals->files,
               totals->files == 1 ? "" : "s");
    fflush(stdout);
    if (totals->pages_missing || totals->pages_flagged || totals->runs_aborted)
        complain("%" PRIu64 " pages were lost, %" PRIu64 " are flagged, and %" PRIu64
                 " runs were aborted or cut: see %s",
                 totals->pages_missing, totals->pages_flagged, totals->runs_aborted,
                 recording->is_stream ? "the lines above" : recording->gaps_path);
}
