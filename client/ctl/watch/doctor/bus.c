/* Checks of the way between a GPU and the rest of the machine. */
#include <limits.h>
#include <linux/pci_regs.h>
#include <stdio.h>
#include <string.h>

#include "client/ctl/watch/doctor/exam.h"

#define BRIDGES_MAX 16

/* The bridges between a device and the CPU, nearest the device first. */
struct bridges {
    size_t count;
    char addresses[BRIDGES_MAX][32];
};

static struct line attribute(const struct exam *exam, const char *address, const char *name) {
    return read_line(exam, "", PCI_DEVICES "%s/%s", address, name);
}

/* sysfs nests a device's folder in its bridge's, as in pci0000:00/0000:00:01.0/0000:01:00.0. */
static struct bridges bridges_above(const struct exam *exam, const char *address) {
    struct bridges bridges = {0};
    char link[2 * PATH_MAX];
    char path[PATH_MAX];

    snprintf(link, sizeof link, "%s" PCI_DEVICES "%s", exam->root, address);
    if (!*address || !realpath(link, path))
        return bridges;
    for (char *slash; (slash = strrchr(path, '/')) && bridges.count < BRIDGES_MAX; *slash = '\0') {
        if (strncmp(slash + 1, "pci", 3) == 0 || !strchr(slash, ':'))
            break;
        if (strcmp(slash + 1, address) != 0)
            snprintf(bridges.addresses[bridges.count++], sizeof *bridges.addresses, "%s",
                     slash + 1);
    }
    return bridges;
}

/* From "16.0 GT/s PCIe". 0 if it is not known. */
static unsigned generation_of(const struct exam *exam, const char *address) {
    long long speed = number_in(attribute(exam, address, "max_link_speed"));
    unsigned generation = speed >= 2;

    for (long long step = 4; step <= speed && step <= 128; step *= 2)
        generation++;
    return generation;
}

/* A link that is down or hidden reads as 0, 63 or 255 lanes. */
static unsigned width_of(const struct exam *exam, const char *address, const char *name) {
    long long width = number_in(attribute(exam, address, name));
    return width > 0 && width <= 32 ? (unsigned)width : 0;
}

struct link {
    unsigned generation, width;
};

static double gigabytes_of(struct link link) {
    static const double lane[] = {0, 0.25, 0.5, 0.985, 1.969, 3.938, 7.563, 15.125};
    return lane[MIN(link.generation, COUNT_OF(lane) - 1)] * link.width;
}

/* An idle link slows down to save power, so its generation is taken from what its ends can do. */
static struct link link_in_sysfs(const struct exam *exam, const char *below, const char *above) {
    unsigned near = generation_of(exam, below);
    unsigned far = generation_of(exam, above);
    return (struct link){MIN(near, far), width_of(exam, below, "current_link_width")};
}

static int check_link(struct exam *exam) {
    static const struct advice advice = {
        "No copy between host and GPU is faster than the slowest link on its way.",
        "Seat the GPU in a slot of its own generation and width, with no riser, and look at the "
        "firmware's PCIe settings."};
    const struct gpu_facts *gpu = exam->gpu;
    const char *address = gpu->pci_address;
    struct bridges bridges = bridges_above(exam, address);
    struct link link = {gpu->generation, gpu->width};
    struct link best = {gpu->best_generation, gpu->best_width};
    const char *unread = NULL;

    if (!gigabytes_of(link))
        link = link_in_sysfs(exam, address, bridges.addresses[0]);
    struct link card = {generation_of(exam, address), width_of(exam, address, "max_link_width")};
    best = (struct link){MAX(best.generation, card.generation), MAX(best.width, card.width)};
    if (!gigabytes_of(link) || !gigabytes_of(best))
        return report_unknown(exam, &advice, "neither NVML nor sysfs gives the link's speed");

    /* A switch is two bridges, and the link from its upper one leads on towards the CPU. */
    for (size_t i = 1; i + 1 < bridges.count; i += 2) {
        struct link up = link_in_sysfs(exam, bridges.addresses[i], bridges.addresses[i + 1]);
        if (!gigabytes_of(up))
            unread = bridges.addresses[i];
        else if (gigabytes_of(up) < gigabytes_of(link))
            link = up;
    }
    if (gigabytes_of(link) < gigabytes_of(best))
        return report_warning(
            exam, &advice,
            "PCIe %u x%u carries %.1f GB/s, and the GPU could do PCIe %u x%u, %.1f GB/s",
            link.generation, link.width, gigabytes_of(link), best.generation, best.width,
            gigabytes_of(best));
    if (unread)
        return report_unknown(exam, &advice,
                              "PCIe %u x%u, but cannot read the link above the switch %s",
                              link.generation, link.width, unread);
    return report_ok(exam, "PCIe %u x%u, at most %.1f GB/s each way", link.generation, link.width,
                     gigabytes_of(link));
}

static int check_sharing(struct exam *exam) {
    static const struct advice advice = {
        "GPUs behind one port of the CPU divide its bandwidth when they copy at once.",
        "Give busy feeds to GPUs on different ports. gpustagectl bench measures them together."};
    struct bridges ours = bridges_above(exam, exam->gpu->pci_address);

    if (!ours.count)
        return report_unknown(exam, &advice, "sysfs shows no bridge above the GPU");
    const char *port = ours.addresses[ours.count - 1];
    for (size_t i = 0; i < exam->driver.gpu_count; i++) {
        const struct gpu_facts *other = &exam->driver.gpus[i];
        struct bridges theirs = bridges_above(exam, other->pci_address);
        if (other != exam->gpu && theirs.count &&
            strcmp(theirs.addresses[theirs.count - 1], port) == 0)
            return report_note(exam, &advice, "it shares the port %s with the GPU at %s", port,
                               other->pci_address);
    }
    if (in_virtual_machine(exam))
        return report_unknown(exam, &advice, "a virtual machine does not see who shares its port");
    return report_ok(exam, "no other GPU in sight is behind its port, %s", port);
}

static int check_network_nodes(struct exam *exam, long long node) {
    static const struct advice advice = {
        "What arrives on it crosses between CPU sockets, which adds latency and jitter.",
        "If it carries a feed, move it to a slot on the GPU's node."};
    AUTO(paths) struct paths cards = find_paths(exam, "/sys/class/net/*");

    for (size_t i = 0; i < cards.found.gl_pathc; i++) {
        const char *card = path_at(&cards, i);
        long long theirs = number_in(read_line(exam, "", "%s/device/numa_node", card));
        if (theirs >= 0 && theirs != node &&
            strcmp(read_line(exam, "", "%s/operstate", card).text, "up") == 0)
            TRY(report_note(exam, &advice, "%s is on node %lld, and the GPU on node %lld",
                            strrchr(card, '/') + 1, theirs, node));
    }
    return 0;
}

static int check_numa(struct exam *exam) {
    static const struct advice advice = {
        "Threads and memory far from the GPU copy across CPU sockets: slower, and with more "
        "jitter.",
        "Let the daemon use the GPU's node: see CPUAffinity= and AllowedMemoryNodes= of its unit, "
        "or numactl."};
    const char *address = exam->gpu->pci_address;
    struct line nodes = read_line(exam, "", "/sys/devices/system/node/online");
    struct line node = attribute(exam, address, "numa_node");
    struct line near = attribute(exam, address, "local_cpulist");
    struct short_text folder = process_folder(exam);
    struct line cpus = read_line(exam, "Cpus_allowed_list:", "%s/status", folder.text);
    struct line memory = read_line(exam, "Mems_allowed_list:", "%s/status", folder.text);
    const char *who = exam->status ? "the daemon" : "this process";

    if (strcmp(nodes.text, "0") == 0)
        return in_virtual_machine(exam)
                   ? report_unknown(exam, &advice,
                                    "a virtual machine with one node hides the host's")
                   : report_ok(exam, "the machine has one node");
    if (number_in(node) < 0 || !near.known || !cpus.known)
        return report_unknown(exam, &advice, "cannot tell the GPU's node, or where %s runs", who);
    if (!lists_meet(cpus.text, near.text))
        TRY(report_warning(exam, &advice,
                           "the GPU is on node %s with CPUs %s, but %s is kept to CPUs %s",
                           node.text, near.text, who, cpus.text));
    else if (memory.known && !lists_meet(memory.text, node.text))
        TRY(report_warning(exam, &advice,
                           "the GPU is on node %s, but %s is kept to the memory of node %s",
                           node.text, who, memory.text));
    else
        TRY(report_ok(exam, "the GPU is on node %s, which %s may use", node.text, who));
    return check_network_nodes(exam, number_in(node));
}

static int check_iommu(struct exam *exam) {
    static const struct advice advice = {
        "Translation slows scattered reads of host memory, and can stop a NIC or an FPGA from "
        "writing to the GPU.",
        "Boot the host with iommu=pt, if you trust its devices."};
    const char *address = exam->gpu->pci_address;
    struct line type = attribute(exam, address, "iommu_group/type");

    if (strncmp(type.text, "DMA", 3) == 0)
        return report_warning(exam, &advice, "the IOMMU translates the GPU's addresses (%s)",
                              type.text);
    if (in_virtual_machine(exam))
        return report_unknown(exam, &advice, "a virtual machine does not see the host's IOMMU");
    if (strcmp(type.text, "identity") == 0)
        return report_ok(exam, "the IOMMU passes the GPU's addresses through");
    if (attribute(exam, address, "vendor").known && path_exists(exam, "/sys/class") &&
        !path_exists(exam, "/sys/class/iommu/*") && !type.known)
        return report_ok(exam, "the IOMMU is off");
    return report_unknown(exam, &advice, "cannot read the type of the GPU's IOMMU group");
}

static uint32_t little_endian(const uint8_t *bytes) {
    return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* Returns 1 if the bridge sends traffic between its devices up to the CPU, or -1 if it won't say.
 */
static int redirects(const struct exam *exam, const char *address) {
    uint8_t config[PCI_CFG_SPACE_EXP_SIZE + 8] = {0};
    size_t at = PCI_CFG_SPACE_SIZE;

    /* All but root get the first 64 bytes only. */
    if (read_bytes(exam, config, PCI_CFG_SPACE_EXP_SIZE, PCI_DEVICES "%s/config", address) <=
        PCI_CFG_SPACE_SIZE)
        return -1;
    for (int steps = 0; at >= PCI_CFG_SPACE_SIZE && steps < PCI_CFG_SPACE_EXP_SIZE / 4; steps++) {
        uint32_t header = little_endian(config + at);
        if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ACS)
            return (config[at + PCI_ACS_CTRL] & (PCI_ACS_RR | PCI_ACS_CR)) != 0;
        at = PCI_EXT_CAP_NEXT(header);
    }
    return 0;
}

static int check_acs(struct exam *exam) {
    static const struct advice advice = {
        "With ACS on, a NIC's or an FPGA's writes to the GPU take a detour through the CPU.",
        "Turn ACS off in the firmware, or boot with pci=disable_acs_redir=ADDRESS. Reading it "
        "takes root on the host."};
    struct bridges bridges = bridges_above(exam, exam->gpu->pci_address);

    if (!bridges.count)
        return report_unknown(exam, &advice, "sysfs shows no bridge above the GPU");
    /* What reaches the last bridge is at the CPU already. */
    for (size_t i = 0; i + 1 < bridges.count; i++) {
        int verdict = redirects(exam, bridges.addresses[i]);
        if (verdict < 0)
            return report_unknown(exam, &advice, "cannot read the settings of the bridge %s",
                                  bridges.addresses[i]);
        if (verdict)
            return report_warning(exam, &advice, "the bridge %s redirects traffic between devices",
                                  bridges.addresses[i]);
    }
    if (in_virtual_machine(exam))
        return report_unknown(exam, &advice, "a virtual machine does not see the host's bridges");
    return report_ok(exam, "no switch above the GPU redirects traffic between devices");
}

const struct check bus_checks[] = {
    {"pcie", check_link}, {"bus-sharing", check_sharing},
    {"numa", check_numa}, {"iommu", check_iommu},
    {"acs", check_acs},   {0},
};
