/* The `status` request. docs/protocol.md explains its fields. */
#pragma once

#include "daemon/server.h"

extern const struct part status_part;
