#include "tests/bench/transfers/graph.h"

#include "tests/bench/transfers/transfers.h"

/* Graph500's chances that an edge falls in each quadrant, and its edges for each node. */
#define A 0.57
#define B 0.19
#define D 0.05
#define EDGE_FACTOR 16
#define SCALE_MAX 32
#define DEGREES 4096

static double uniform(uint64_t *seed) {
    return (double)(draw(seed) >> 11) * 0x1p-53;
}

/* As in Graph500, labels are scrambled, so that a node's place says nothing of its degree. */
static uint64_t label(unsigned scale, uint64_t node) {
    uint64_t mask = (UINT64_C(1) << scale) - 1;

    node = node * UINT64_C(0x9e3779b1) & mask;
    node ^= node >> scale / 2;
    return node * UINT64_C(0x85ebca6b) & mask;
}

/* Poisson's distribution. An edge counts at both ends. */
static uint64_t degree(unsigned scale, uint64_t node) {
    static double means[SCALE_MAX + 1][SCALE_MAX + 1];
    int ones = __builtin_popcountll(node);
    double *mean = &means[scale][ones];
    uint64_t seed = node;
    uint64_t count = 0;

    if (*mean == 0)
        *mean =
            ldexp(2 * EDGE_FACTOR, (int)scale) * pow(A + B, (int)scale - ones) * pow(B + D, ones);
    if (*mean > 500)
        return (uint64_t)*mean;
    double chance = exp(-*mean);
    double left = uniform(&seed) - chance;
    while (left > 0 && count < DEGREES) {
        chance *= *mean / (double)++count;
        left -= chance;
    }
    return count;
}

static uint64_t neighbour(unsigned scale, uint64_t node, uint64_t which) {
    uint64_t seed = node << 32 | (which + 1);
    uint64_t other = 0;

    seed = draw(&seed);
    for (unsigned bit = 0; bit < scale; bit++)
        other |= (uint64_t)(uniform(&seed) < (node >> bit & 1 ? D / (B + D) : B / (A + B))) << bit;
    return other;
}

uint64_t graph_hubs(unsigned scale, uint64_t *nodes) {
    uint64_t all = UINT64_C(1) << scale;
    uint64_t with_degree[DEGREES + 1] = {0};
    uint64_t least = DEGREES;
    uint64_t ties = all / 10;
    uint64_t count = 0;

    for (uint64_t node = 0; node < all; node++) {
        uint64_t edges = degree(scale, node);
        with_degree[MIN(edges, DEGREES)]++;
    }
    while (with_degree[least] < ties)
        ties -= with_degree[least--];
    for (uint64_t node = 0; node < all; node++) {
        uint64_t edges = degree(scale, node);
        bool tied = MIN(edges, DEGREES) == least && ties;
        ties -= tied;
        if (tied || MIN(edges, DEGREES) > least)
            nodes[count++] = label(scale, node);
    }
    return count;
}

struct sample {
    bool *seen;
    int64_t *nodes;
    uint64_t count;
};

static void reach(struct sample *sample, uint64_t node) {
    if (!sample->seen[node])
        sample->nodes[sample->count++] = (int64_t)node;
    sample->seen[node] = true;
}

int graph_sample(unsigned scale, unsigned seeds, uint64_t seed, int64_t *nodes, uint64_t *count) {
    AUTO_FREE bool *seen = calloc(UINT64_C(1) << scale, 1);
    struct sample sample = {seen, nodes};

    if (!seen)
        return fail_memory();
    while (sample.count < seeds) {
        uint64_t node = draw(&seed) >> (64 - scale);
        if (degree(scale, node))
            reach(&sample, node);
    }
    /* Each layer samples for all the nodes so far, as a GNN's blocks do. */
    for (uint64_t fan_out = 15; fan_out; fan_out -= 5)
        for (uint64_t i = 0, frontier = sample.count; i < frontier; i++) {
            uint64_t edges = degree(scale, (uint64_t)nodes[i]);
            uint64_t first = draw(&seed) >> 1;
            for (uint64_t k = 0; k < MIN(edges, fan_out); k++)
                reach(&sample, neighbour(scale, (uint64_t)nodes[i], (first + k) % edges));
        }
    for (uint64_t i = 0; i < sample.count; i++)
        nodes[i] = (int64_t)label(scale, (uint64_t)nodes[i]);
    *count = sample.count;
    return 0;
}
