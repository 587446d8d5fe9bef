/* What our own clients need of a producer beyond gpustage.h. */
#pragma once

#include "client/lib/gpustage.h"
#include "proto/slots.h"

/* The slot protocol itself, for code that is shared with the daemon's sources. Use one or the
 * other. */
const struct slots *producer_slots(gpustage_producer *);
/* All of closing but the unmapping, for spans that are still referred to. Only close may follow. */
int producer_detach(gpustage_producer *);
