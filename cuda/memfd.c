#include "cuda/memfd.h"

#include <fcntl.h>
#include <numaif.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "cuda/pin.h"
#include "proto/error.h"
#include "proto/team.h"
#include "proto/text.h"

#define HUGE_PAGE (2 * MIB)
/* Each MADV_COLLAPSE interrupts other CPUs, and waits for them, however much it covers. */
#define POPULATE_PIECE (16 * MIB)
/* One stretch is pinned while the next is zeroed. */
#define STRETCH GIB
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

size_t memfd_round(size_t size) {
    return round_up(MAX(size, 1), size >= HUGE_PAGE ? HUGE_PAGE : (size_t)getpagesize());
}

static uint64_t meminfo_field(const char *text, const char *key) {
    const char *line = strstr(text, key);
    return line ? strtoull(line + strlen(key), NULL, 10) * KIB : 0;
}

int host_memory_left(uint64_t *free, uint64_t *total) {
    char text[512] = "";
    AUTO_CLOSE int fd = open("/proc/meminfo", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof text - 1) < 0)
        return fail_errno("cannot read /proc/meminfo");
    *free = meminfo_field(text, "MemAvailable:");
    *total = meminfo_field(text, "MemTotal:");
    return 0;
}

/* Reserves address space, aligned so that huge pages are mapped whole and few copies span two pins.
 */
static char *reserve(size_t size) {
    size_t alignment = size > HUGE_PAGE ? PIN_PIECE : HUGE_PAGE;
    char *start =
        mmap(NULL, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    size_t lead = round_up((uintptr_t)start, alignment) - (uintptr_t)start;
    if (lead)
        munmap(start, lead);
    munmap(start + lead + size, alignment - lead);
    return start + lead;
}

int memfd_map(struct memory *memory) {
    int protection = memory->flags & MEMORY_READ_ONLY ? PROT_READ : PROT_READ | PROT_WRITE;
    struct stat status;

    if (fstat(memory->fd, &status) < 0 || (size_t)status.st_size < memory->size)
        return fail(-EINVAL, "shared memory is smaller than the %s expected",
                    SIZE_TEXT(memory->size));
    memory->base = reserve(memory_span(memory));
    if (!memory->base)
        return fail_errno("cannot reserve %s of addresses", SIZE_TEXT(memory_span(memory)));
    for (size_t at = 0; at < memory_span(memory); at += memory->size)
        if (mmap(memory->base + at, memory->size, protection, MAP_SHARED | MAP_FIXED, memory->fd,
                 0) == MAP_FAILED)
            return fail_errno("cannot map %s of host memory", SIZE_TEXT(memory->size));
    /* A restart waits for the core dump, and this may be hundreds of gigabytes of users' data. */
    (void)madvise(memory->base, memory_span(memory), MADV_DONTDUMP);
    return 0;
}

void memfd_unmap(struct memory *memory) {
    if (memory->base)
        munmap(memory->base, memory_span(memory));
    memory->base = NULL;
}

/*
 * The first mapping reserves the pages, or fails. It must not be a fixed one, which on failing
 * leaves a hole in our range for another thread's mapping to fall into.
 */
static int reserve_huge_pages(const struct memory *memory) {
    void *trial = mmap(NULL, memory->size, PROT_READ | PROT_WRITE, MAP_SHARED, memory->fd, 0);
    if (trial == MAP_FAILED)
        return fail_errno("cannot reserve %s of huge pages", SIZE_TEXT(memory->size));
    munmap(trial, memory->size);
    return 0;
}

/*
 * The seals keep a client from cutting the memory away under the daemon, and the mode keeps another
 * user from reopening a read-only descriptor for writing.
 */
static int create_and_map(struct memory *memory, unsigned memfd_flags) {
    memory->fd = memfd_create("gpustage", MFD_CLOEXEC | MFD_ALLOW_SEALING | memfd_flags);
    if (memory->fd < 0 || ftruncate(memory->fd, (off_t)memory->size) < 0 ||
        fchmod(memory->fd, S_IRUSR | S_IWUSR) < 0 ||
        fcntl(memory->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return fail_errno("cannot create %s of host memory", SIZE_TEXT(memory->size));
    if (memfd_flags & MFD_HUGETLB)
        TRY(reserve_huge_pages(memory));
    return memfd_map(memory);
}

static void prefer_near_device(const struct memory *memory) {
    int node = memory->device ? memory->device->numa_node : -1;
    if (node < 0 || node >= 64)
        return;
    unsigned long nodes = 1UL << node;
    /* Far memory still works, so a refusal is no error. */
    (void)mbind(memory->base, memory->size, MPOL_PREFERRED, &nodes, 65, 0);
}

/*
 * Gives huge pages even where they are off for shared memory. Each needs a small page to start.
 * Where there are none to be had, small pages do as well.
 */
static void collapse(const struct memory *memory, size_t at, size_t size) {
    for (size_t page = at; page < at + size; page += HUGE_PAGE)
        (void)fallocate(memory->fd, 0, (off_t)page, 1);
    (void)madvise(memory->base + at, size, MADV_COLLAPSE);
}

struct stretch {
    const struct memory *memory;
    size_t start;
    bool reserved; /* its pages are huge already */
};

static int populate_piece(void *context, uint64_t offset, uint64_t size) {
    const struct stretch *stretch = context;
    const struct memory *memory = stretch->memory;
    size_t at = stretch->start + offset;

    if (!stretch->reserved && size >= HUGE_PAGE)
        collapse(memory, at, size);
    if (madvise(memory->base + at, size, MADV_POPULATE_WRITE) < 0 &&
        fallocate(memory->fd, 0, (off_t)at, (off_t)size) < 0)
        return fail_errno("cannot allocate %s of host memory", SIZE_TEXT(memory->size));
    return 0;
}

static int populate_and_pin(struct memory *memory, struct team *team, struct stretch *stretch,
                            size_t size) {
    team_begin(team, size, POPULATE_PIECE, populate_piece, stretch);
    int r =
        memory->flags & MEMORY_PINNED ? pin_up_to(memory, excess(stretch->start, PIN_PIECE)) : 0;
    TRY(team_finish(team));
    return r;
}

/*
 * The kernel zeroes each page on the thread that asks for it. Feeds come first: beside them one
 * thread does, since more would compete with the movers for CPUs, memory and locks.
 */
static int populate(struct memory *memory, bool reserved) {
    AUTO(team_free) struct team *team = NULL;
    AUTO(team_free) struct team *alone = NULL;

    prefer_near_device(memory);
    TRY(team_create(team_usual_size(), &team));
    TRY(team_create(1, &alone));
    for (size_t at = 0; at < memory->size; at += STRETCH) {
        struct stretch stretch = {memory, at, reserved};
        size_t size = MIN(STRETCH, memory->size - at);
        TRY(memory->device && device_feeds_flow(memory->device)
                ? team_run(alone, size, POPULATE_PIECE, populate_piece, &stretch)
                : populate_and_pin(memory, team, &stretch, size));
    }
    return 0;
}

/* Uses the huge pages that the operator has set aside, if there are enough. */
static bool allocate_reserved(struct memory *memory) {
    if (memory->size < HUGE_PAGE)
        return false;
    if (create_and_map(memory, MFD_HUGETLB) == 0 && populate(memory, true) == 0)
        return true;
    unpin(memory);
    memfd_unmap(memory);
    close_fd(&memory->fd);
    return false;
}

int memfd_allocate(struct memory *memory) {
    uint64_t left;
    uint64_t total;

    if (memory->flags & MEMORY_SPARSE)
        return create_and_map(memory, 0);
    if (allocate_reserved(memory))
        return 0;
    TRY(host_memory_left(&left, &total));
    if (memory->size > left)
        return fail(-ENOMEM, "%s is more than the %s of host memory that is free",
                    SIZE_TEXT(memory->size), SIZE_TEXT(left));
    TRY(create_and_map(memory, 0));
    return populate(memory, false);
}
