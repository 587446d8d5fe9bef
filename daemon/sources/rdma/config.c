#include "daemon/sources/rdma/config.h"

#include <inttypes.h>
#include <string.h>

#define QP_NUMBER_MAX 0xffffff

#define RELIABLE_KEYS "allow", "reconnect-timeout"
#define UNRELIABLE_KEYS "peer", "peer-qp", "mtu", "slot-bits", "writes-per-page"

const char *const rdma_keys[] = {"connection", "listen", RELIABLE_KEYS, UNRELIABLE_KEYS, NULL};

static int require(const struct settings *settings, const char *key, const char *meaning) {
    const char *text = settings_text(settings, key);
    return text && *text ? 0 : settings_fail(settings, key, "it is missing: give %s", meaning);
}

static int forbid(const struct settings *settings, const char *const *keys, const char *needed) {
    for (; *keys; keys++)
        if (settings_text(settings, *keys))
            return settings_fail(settings, *keys, "it needs connection = %s", needed);
    return 0;
}

static int read_host(const struct settings *settings, const char *key, union address *address) {
    if (host_parse(settings_text(settings, key), address) < 0)
        return settings_blame(settings, key, -EINVAL);
    return 0;
}

static int read_listen(const struct settings *settings, union address *address) {
    struct addresses list;

    if (addresses_parse(settings_text(settings, "listen"), &list) < 0)
        return settings_blame(settings, "listen", -EINVAL);
    *address = list.all[0];
    return list.count == 1 ? 0 : settings_fail(settings, "listen", "an rdma feed has one address");
}

static int parse_subnet(char *text, struct subnet *subnet) {
    union address address;
    char *length = text;

    TRY(host_parse(strsep(&length, "/"), &address));
    uint64_t most = address.any.sa_family == AF_INET ? 32 : 128;
    uint64_t bits = most;
    if (length)
        TRY(parse_number(length, 0, most, &bits));
    *subnet = (struct subnet){address_mapped(&address), 128 - most + bits};
    return 0;
}

static int read_allowed(const struct settings *settings, struct rdma_config *config) {
    AUTO_FREE char *list = strdup(settings_text(settings, "allow"));
    if (!list)
        return fail_memory();

    for (char *rest = list, *word; (word = strtok_r(rest, ", \t", &rest));) {
        if (config->allowed_count == ALLOWED_MAX)
            return settings_fail(settings, "allow", "it takes at most %d entries", ALLOWED_MAX);
        if (parse_subnet(word, &config->allowed[config->allowed_count++]) < 0)
            return settings_blame(settings, "allow", -EINVAL);
    }
    return config->allowed_count ? 0 : settings_fail(settings, "allow", "it names no address");
}

static int read_reliable(const struct settings *settings, struct rdma_config *config) {
    TRY(forbid(settings, (const char *const[]){UNRELIABLE_KEYS, NULL}, "unreliable"));
    TRY(require(settings, "listen", "the NIC's address and a port, such as 192.0.2.1:7471"));
    TRY(read_listen(settings, &config->listen));
    TRY(require(settings, "allow", "the senders' addresses or subnets, such as 192.0.2.0/24"));
    TRY(read_allowed(settings, config));
    return settings_number(settings, "reconnect-timeout", 0, 86400, &config->reconnect_timeout);
}

static int read_numbering(const struct feed_config *feed, struct numbering *numbering) {
    const struct settings *settings = &feed->settings;

    TRY(require(settings, "slots", "the number of slots that the device goes round"));
    TRY(settings_number(settings, "slot-bits", 1, 16, &numbering->slot_bits));
    if (feed->slots < 2 || feed->slots > UINT64_C(1) << numbering->slot_bits)
        return settings_fail(settings, "slots",
                             "%" PRIu64 " is not from 2 to the %d that slot-bits can name",
                             feed->slots, 1 << numbering->slot_bits);
    /* A step of half the sequence's range or more would look like one backwards. */
    uint64_t most = (UINT64_C(1) << (32 - numbering->slot_bits)) / 4;
    return settings_number(settings, "writes-per-page", 1, most, &numbering->writes_per_page);
}

static int read_unreliable(const struct feed_config *feed, struct rdma_config *config) {
    static const char *const mtus[] = {"256", "512", "1024", "2048", "4096", NULL};
    const struct settings *settings = &feed->settings;
    int mtu = 0;

    TRY(forbid(settings, (const char *const[]){RELIABLE_KEYS, NULL}, "reliable"));
    TRY(require(settings, "listen", "the NIC's address, such as 192.0.2.1"));
    TRY(read_host(settings, "listen", &config->listen));
    if (address_is_any(&config->listen))
        return settings_fail(settings, "listen",
                             "an unreliable connection needs one NIC's address");
    TRY(require(settings, "peer", "the device's address"));
    TRY(read_host(settings, "peer", &config->peer));
    if (config->peer.any.sa_family != config->listen.any.sa_family)
        return settings_fail(settings, "peer", "it and listen must both be IPv4, or both IPv6");
    TRY(require(settings, "peer-qp", "the number of the device's queue pair"));
    TRY(settings_number(settings, "peer-qp", 0, QP_NUMBER_MAX, &config->peer_qp));
    TRY(settings_choice(settings, "mtu", mtus, &mtu));
    config->mtu = settings_text(settings, "mtu") ? 256 << mtu : 0;
    return read_numbering(feed, &config->numbering);
}

int rdma_config_read(const struct feed_config *feed, struct rdma_config *config) {
    static const char *const connections[] = {"reliable", "unreliable", NULL};
    int connection = 0;

    *config = (struct rdma_config){.reconnect_timeout = 10,
                                   .numbering = {.slot_bits = 12, .writes_per_page = 1}};
    TRY(settings_choice(&feed->settings, "connection", connections, &connection));
    config->unreliable = connection;
    if (!feed->slots)
        return settings_fail(&feed->settings, "slots", "an rdma feed needs some for its sender");
    return config->unreliable ? read_unreliable(feed, config)
                              : read_reliable(&feed->settings, config);
}

static bool contains(const struct subnet *subnet, const struct in6_addr *address) {
    for (uint64_t bit = 0; bit < subnet->bits; bit++)
        if ((subnet->address.s6_addr[bit / 8] ^ address->s6_addr[bit / 8]) & 0x80 >> bit % 8)
            return false;
    return true;
}

bool rdma_config_allows(const struct rdma_config *config, const union address *peer) {
    struct in6_addr address = address_mapped(peer);

    for (size_t i = 0; i < config->allowed_count; i++)
        if (contains(&config->allowed[i], &address))
            return true;
    return false;
}
