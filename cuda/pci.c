#include "cuda/pci.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

bool pci_read(const char *address, const char *attribute, char *text, size_t size) {
    char path[128];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/%s", address, attribute);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);
    text[MAX(length, 0)] = '\0';
    text[strcspn(text, "\n")] = '\0';
    return length > 0;
}

static long read_number(const char *address, const char *attribute) {
    char text[64];
    return pci_read(address, attribute, text, sizeof text) ? strtol(text, NULL, 10) : -1;
}

int pci_numa_node(const char *address) {
    return (int)read_number(address, "numa_node");
}

uint64_t pci_link_rate(const char *address) {
    long gigatransfers = read_number(address, "max_link_speed");
    long lanes = read_number(address, "max_link_width");
    if (gigatransfers <= 0 || lanes <= 0 || lanes > 32) {
        gigatransfers = 32;
        lanes = 16;
    }
    return (uint64_t)(gigatransfers * lanes) * 1000000000 / 8;
}
