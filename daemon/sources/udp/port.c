#include "daemon/sources/udp/port.h"

#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <string.h>

#include "proto/error.h"

static int set_option(int fd, int level, int name, int value) {
    return setsockopt(fd, level, name, &value, sizeof value);
}

static int size_buffer(struct port *port, uint64_t wanted) {
    int granted = 0;
    socklen_t size = sizeof granted;

    /* The first passes net.core.rmem_max, but only for a daemon that has CAP_NET_ADMIN. */
    if ((set_option(port->fd, SOL_SOCKET, SO_RCVBUFFORCE, (int)wanted) < 0 &&
         set_option(port->fd, SOL_SOCKET, SO_RCVBUF, (int)wanted) < 0) ||
        getsockopt(port->fd, SOL_SOCKET, SO_RCVBUF, &granted, &size) < 0)
        return fail_errno("cannot size a socket's buffer");
    /* The kernel reports twice the size, the other half being for its own books. */
    port->buffer_size = (uint64_t)granted / 2;
    return 0;
}

static int join_group(int fd, const union address *group, unsigned interface) {
    struct group_req request = {.gr_interface = interface};
    int level = group->any.sa_family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;

    memcpy(&request.gr_group, group, address_size(group));
    if (setsockopt(fd, level, MCAST_JOIN_GROUP, &request, sizeof request) < 0)
        return fail_errno("cannot join %s%s", ADDRESS_TEXT(group),
                          interface ? "" : " (with no route to it, set interface)");
    return 0;
}

int port_open(struct port *port, const union address *address, unsigned interface,
              uint64_t buffer_size) {
    union address local = *address;
    bool v6 = address->any.sa_family == AF_INET6;
    bool multicast = address_is_multicast(address);

    *port = (struct port){.fd = socket(local.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    if (port->fd < 0)
        return fail_errno("cannot create a socket for %s", ADDRESS_TEXT(address));
    TRY(size_buffer(port, buffer_size));
    if (v6)
        local.v6.sin6_scope_id = interface;

    /* Several programs may share a group. Sharing any other address would split its datagrams. */
    if (set_option(port->fd, SOL_SOCKET, SO_REUSEADDR, multicast) < 0 ||
        set_option(port->fd, SOL_SOCKET, SO_RXQ_OVFL, true) < 0 ||
        (v6 && set_option(port->fd, IPPROTO_IPV6, IPV6_V6ONLY, true) < 0) ||
        bind(port->fd, &local.any, address_size(&local)) < 0)
        return fail_errno("cannot listen on %s", ADDRESS_TEXT(address));
    return multicast ? join_group(port->fd, address, interface) : 0;
}

void port_coalesce(const struct port *port) {
    set_option(port->fd, SOL_UDP, UDP_GRO, true);
}

struct port_load port_load(const struct port *port) {
    uint32_t memory[SK_MEMINFO_VARS] = {[SK_MEMINFO_DROPS] = port->drops_counted};
    socklen_t size = sizeof memory;

    getsockopt(port->fd, SOL_SOCKET, SO_MEMINFO, memory, &size);
    return (struct port_load){
        .drops = memory[SK_MEMINFO_DROPS],
        .crowded = memory[SK_MEMINFO_RMEM_ALLOC] > memory[SK_MEMINFO_RCVBUF] / 4 * 3,
    };
}
