/* What gpustagectl needs of a producer beyond gpustage.h. */
#pragma once

#include "client/lib/gpustage.h"
#include "proto/slots.h"

/* The slot protocol itself, for code that is shared with the daemon's sources. Use one or the
 * other. */
const struct slots *producer_slots(gpustage_producer *);
