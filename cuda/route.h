/* The ways in which bytes move. docs/architecture.md says when each is best. */
#pragma once

enum route {
    ROUTE_AUTO,
    ROUTE_DMA,
    ROUTE_PACK,
    ROUTE_RELAY,
    ROUTE_KERNEL,
    ROUTE_COUNT,
};

/* Ends with NULL, for parse_choice(). */
static const char *const route_names[ROUTE_COUNT + 1] = {"auto", "dma", "pack", "relay", "kernel"};
