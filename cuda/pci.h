/* What sysfs knows of a PCI device. */
#pragma once

#include "proto/base.h"

/* Reads one line of the device's attribute, such as "numa_node". Returns false if it cannot. */
bool pci_read(const char *address, const char *attribute, char *text, size_t size);

/* -1 if unknown. */
int pci_numa_node(const char *address);

/* Bytes a second, each way, at the link's best. Where it is hidden, that of PCIe 5 x16. */
uint64_t pci_link_rate(const char *address);
