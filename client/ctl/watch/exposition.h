/* A status in Prometheus's text format. */
#pragma once

#include "proto/message.h"

/* With NULL for the status it says only that the daemon is down. Give the text to free(). */
int exposition_text(const json_t *status, char **text);
