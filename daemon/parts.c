#include "daemon/feed/feeds.h"
#include "daemon/server.h"
#include "daemon/status.h"

const struct part *const parts[] = {
    &status_part,
    &feeds_part,
    NULL,
};
