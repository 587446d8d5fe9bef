/*
 * A Graph500 R-MAT graph that is never stored. A node's degree and each of its neighbours are drawn
 * from the model's distributions, seeded by the node, so every look finds the same graph.
 */
#pragma once

#include <stdint.h>

/* Lists the tenth of the nodes with the highest degrees, and returns how many that is. */
uint64_t graph_hubs(unsigned scale, uint64_t *nodes);

/* Lists the distinct nodes that seeds reach with fan-outs 15, 10 and 5, or fails. */
int graph_sample(unsigned scale, unsigned seeds, uint64_t seed, int64_t *nodes, uint64_t *count);

/* For each seed. */
#define GRAPH_SAMPLE_MAX (16 * 11 * 6)
