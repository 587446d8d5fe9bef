#include "daemon/feed/config.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cuda/memory.h"
#include "daemon/cpus.h"
#include "daemon/sources/source.h"

#define BUFFER_SIZE_MAX (512 * GIB)
#define RING_PAGES_MAX (UINT64_C(1) << 24)
#define RING_SIZE_DEFAULT (256 * MIB)
#define RING_PAGES_DEFAULT_MAX (UINT64_C(1) << 18)
#define SMS_DEFAULT 10
/* Default slots outlast this stall at the link's rate. */
#define STALL_MS 3
/* The relay buffer rides out a millisecond's wait for the way up. */
#define RELAY_SIZE (64 * MIB)

static const char *const keys[] = {
    "source",    "page-size", "ring-size", "slots", "slot-memory", "slot-stride", "slot-offset",
    "when-full", "readers",   "route",     "sms",   "cpus",        NULL,
};

bool feed_config_next_reader(const struct feed_config *config, const char **cursor,
                             char name[NAME_SIZE + 1]) {
    static const char separators[] = ", \t";
    const char *at = *cursor ? *cursor : settings_text(&config->settings, "readers");
    if (!at)
        return false;

    at += strspn(at, separators);
    size_t length = strcspn(at, separators);
    snprintf(name, NAME_SIZE + 1, "%.*s", (int)length, at);
    *cursor = at + length;
    return length > 0;
}

static int check_readers(const struct feed_config *config) {
    char name[NAME_SIZE + 1];
    unsigned count = 0;

    for (const char *cursor = NULL; feed_config_next_reader(config, &cursor, name);) {
        if (check_name("reader", name) < 0)
            return settings_blame(&config->settings, "readers", -EINVAL);
        if (++count > READERS_MAX)
            return settings_fail(&config->settings, "readers", "a feed has at most %d",
                                 READERS_MAX);
    }
    return 0;
}

static int read_choices(struct feed_config *config) {
    static const char *const memories[] = {"host", "gpu", NULL};
    static const char *const modes[] = {"auto", "wait", "overwrite", NULL};
    static const char *const routes[] = {"auto", "dma", "relay", "kernel", NULL};
    const struct settings *settings = &config->settings;
    int memory = 0;
    int mode = WHEN_FULL_AUTO;
    int route = 0;

    TRY(settings_choice(settings, "slot-memory", memories, &memory));
    TRY(settings_choice(settings, "when-full", modes, &mode));
    TRY(settings_choice(settings, "route", routes, &route));
    config->slots_on_gpu = memory;
    config->when_full = (enum when_full)mode;
    config->route = (enum route)parse_choice(routes[route], route_names);
    return 0;
}

static int read_numbers(struct feed_config *config) {
    const struct settings *settings = &config->settings;
    const char *cpus = settings_text(settings, "cpus");

    config->page_size = 64 * KIB;
    config->slots = SLOTS_AUTO;
    config->sms = SMS_DEFAULT;
    TRY(settings_size(settings, "page-size", 1, PAGE_SIZE_MAX, &config->page_size));
    TRY(settings_size(settings, "ring-size", 1, BUFFER_SIZE_MAX, &config->ring_size));
    TRY(settings_size(settings, "slot-stride", 1, 2 * PAGE_SIZE_MAX - 1, &config->slot_stride));
    TRY(settings_size(settings, "slot-offset", 0, PAGE_SIZE_MAX - 1, &config->slot_offset));
    TRY(settings_number(settings, "slots", 0, SLOTS_MAX, &config->slots));
    TRY(settings_number(settings, "sms", 0, 1024, &config->sms));
    if (cpus && cpus_parse(cpus, &config->cpus) < 0)
        return settings_blame(settings, "cpus", -EINVAL);
    return 0;
}

static int settle_ring(struct feed_config *config) {
    uint64_t page_size = config->page_size;

    if (!config->ring_size)
        config->ring_size =
            MIN(MAX(RING_SIZE_DEFAULT, 4 * page_size), RING_PAGES_DEFAULT_MAX * page_size);
    if (config->ring_size < 2 * page_size)
        return settings_fail(&config->settings, "ring-size", "%s is less than two pages of %s",
                             SIZE_TEXT(config->ring_size), SIZE_TEXT(page_size));
    if (config->ring_size / page_size > RING_PAGES_MAX)
        return settings_fail(&config->settings, "ring-size",
                             "%s is more than %" PRIu64 " pages of %s bytes: use larger pages",
                             SIZE_TEXT(config->ring_size), RING_PAGES_MAX, SIZE_TEXT(page_size));
    return 0;
}

static int settle_slots(struct feed_config *config) {
    static const char *const slot_keys[] = {"slot-memory", "slot-stride", "slot-offset", "route"};
    const struct settings *settings = &config->settings;
    uint64_t needed = config->slot_offset + config->page_size;

    for (size_t i = 0; i < COUNT_OF(slot_keys) && !config->slots; i++)
        if (settings_text(settings, slot_keys[i]))
            return settings_fail(settings, slot_keys[i], "it has no meaning with slots = 0");
    if (!config->slot_stride)
        config->slot_stride = needed;
    if (config->slot_stride < needed)
        return settings_fail(settings, "slot-stride",
                             "%s is less than slot-offset and page-size together, %s",
                             SIZE_TEXT(config->slot_stride), SIZE_TEXT(needed));
    if (config->slots != SLOTS_AUTO && config->slots * config->slot_stride > BUFFER_SIZE_MAX)
        return settings_fail(settings, "slots", "they would take more than %s",
                             SIZE_TEXT(BUFFER_SIZE_MAX));
    if (config->route == ROUTE_RELAY && !config->slots_on_gpu)
        return settings_fail(settings, "route", "relay needs slot-memory = gpu");
    if (config->route == ROUTE_KERNEL && !config->sms)
        return settings_fail(settings, "route", "kernel needs SMs, but sms is 0");
    return 0;
}

int feed_config_interpret(struct feed_config *config) {
    TRY(source_type_of(&config->settings, &config->source));
    TRY(settings_check_keys(&config->settings, keys, config->source->keys));
    TRY(read_choices(config));
    TRY(read_numbers(config));
    TRY(check_readers(config));
    if (config->source->configure)
        TRY(config->source->configure(config));
    TRY(settle_ring(config));
    return settle_slots(config);
}

static uint64_t default_slots(const struct feed_config *config, const struct device *device) {
    uint64_t bytes = MIN(device->link_rate / 1000 * STALL_MS, config->ring_size);
    return MIN(MAX(divide_up(bytes, config->slot_stride), 4), SLOTS_MAX);
}

void feed_config_shape(const struct feed_config *config, const struct device *device,
                       struct feed_shape *shape) {
    *shape = (struct feed_shape){
        .page_size = config->page_size,
        .ring_size = memory_round(device, MEMORY_GPU, config->ring_size),
        .ring_pages = config->ring_size / config->page_size,
        .slots = config->slots == SLOTS_AUTO ? default_slots(config, device) : config->slots,
        .slot_stride = config->slot_stride,
        .slot_offset = config->slot_offset,
        .slots_on_gpu = config->slots_on_gpu,
    };
    shape->table_pages =
        memory_round(device, 0, (shape->ring_pages + shape->slots) * sizeof(struct page)) /
        sizeof(struct page);
    if (shape->slots)
        shape->slots_size = memory_round(device, shape->slots_on_gpu ? MEMORY_GPU : 0,
                                         shape->slots * shape->slot_stride);
    if (shape->slots && shape->slots_on_gpu && config->route != ROUTE_DMA)
        shape->relay_pages = MIN(MAX(RELAY_SIZE / shape->page_size, 2), shape->ring_pages);
}
