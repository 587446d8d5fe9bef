#include "daemon/feed/feeds.h"
#include "daemon/server.h"
#include "daemon/status.h"
#include "daemon/transfer/transfers.h"

const struct part *const parts[] = {
    &status_part,
    &feeds_part,
    &transfers_part,
    NULL,
};
