#include "proto/packets/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "proto/error.h"
#include "proto/text.h"

#define SEPARATORS ", \t"

static bool parse_host(char *host, uint16_t port, union address *address) {
    size_t length = strlen(host);

    if (length > 2 && *host == '[' && host[length - 1] == ']') {
        host[length - 1] = '\0';
        address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        return inet_pton(AF_INET6, host + 1, &address->v6.sin6_addr) == 1;
    }
    address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
    return inet_pton(AF_INET, strcasecmp(host, "localhost") == 0 ? "127.0.0.1" : host,
                     &address->v4.sin_addr) == 1;
}

static int parse_address(const char *text, size_t length, union address *address) {
    struct address_text copy;
    uint64_t port = 0;

    snprintf(copy.text, sizeof copy.text, "%.*s", (int)length, text);
    char *colon = length < sizeof copy.text ? strrchr(copy.text, ':') : NULL;
    if (colon)
        *colon = '\0';
    if (!colon || parse_number(colon + 1, 1, UINT16_MAX, &port) < 0 ||
        !parse_host(copy.text, (uint16_t)port, address))
        return fail(-EINVAL,
                    "\"%.*s\" is not an address and port such as 10.0.0.1:5000, "
                    "0.0.0.0:5000 or [::1]:5000",
                    (int)MIN(length, 64), text);
    return 0;
}

int addresses_parse(const char *text, struct addresses *addresses) {
    addresses->count = 0;
    while (*(text += strspn(text, SEPARATORS))) {
        size_t length = strcspn(text, SEPARATORS);
        if (addresses->count == ADDRESSES_MAX)
            return fail(-EINVAL, "a feed has at most %d addresses", ADDRESSES_MAX);
        union address *address = &addresses->all[addresses->count++];
        TRY(parse_address(text, length, address));
        for (const union address *other = addresses->all; other < address; other++)
            if (address_equal(other, address))
                return fail(-EINVAL, "%s is listed twice", ADDRESS_TEXT(address));
        text += length;
    }
    if (!addresses->count)
        return fail(-EINVAL, "set it to an address and port, such as 10.0.0.1:5000");
    return 0;
}

struct address_text address_text(const union address *address) {
    struct address_text result;
    char host[INET6_ADDRSTRLEN];
    bool v4 = address->any.sa_family == AF_INET;

    inet_ntop(v4 ? AF_INET : AF_INET6,
              v4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr, host, sizeof host);
    snprintf(result.text, sizeof result.text, v4 ? "%s:%u" : "[%s]:%u", host,
             address_port(address));
    return result;
}

bool address_equal(const union address *a, const union address *b) {
    if (a->any.sa_family != b->any.sa_family || address_port(a) != address_port(b))
        return false;
    return a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr
                                       : IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

bool address_is_multicast(const union address *address) {
    return address->any.sa_family == AF_INET ? IN_MULTICAST(ntohl(address->v4.sin_addr.s_addr))
                                             : IN6_IS_ADDR_MULTICAST(&address->v6.sin6_addr);
}
