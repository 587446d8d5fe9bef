/* What libFuzzer calls in a target, and how a target reports a wrong result. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "proto/error.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s is false; the last error: %s\n", #condition, error_message());     \
            abort();                                                                               \
        }                                                                                          \
    } while (0)
