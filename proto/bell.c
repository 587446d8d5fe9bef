#include "proto/bell.h"

#include <poll.h>
#include <sys/socket.h>

#include "proto/error.h"

int bell_create(int *one_end, int *other_end) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return fail_errno("cannot create a socket pair");
    *one_end = ends[0];
    *other_end = ends[1];
    return 0;
}

void bell_ring(int bell) {
    /* A full socket has rung already, and a closed one has nobody to wake. */
    (void)send(bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

int bell_clear(int bell) {
    char rings[1024];
    ssize_t size = recv(bell, rings, sizeof rings, MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        return fail(-ECONNRESET, "gpustaged has stopped");
    return 0;
}

int bell_wait(int bell, uint64_t deadline) {
    struct pollfd watch = {.fd = bell, .events = POLLIN};
    struct timespec left = to_timespec(excess(deadline, now_ns()));

    int ready = ppoll(&watch, 1, deadline == NEVER ? NULL : &left, NULL);
    if (ready < 0)
        return fail_errno("the wait ended early");
    return ready ? 0 : fail(-ETIMEDOUT, "the wait timed out");
}
