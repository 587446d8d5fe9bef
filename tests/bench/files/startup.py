"""S10: making 64 GiB of memory, beside zeroing and pinning it on every CPU."""

import contextlib
import time

import harness
import manager
from benchmark import argument_parser, print_row, size_text

MIB = 1 << 20
FEEDS = 4


def seconds_of(work, *arguments, **fields):
    start = time.perf_counter()
    work(*arguments, **fields)
    return time.perf_counter() - start


def start_with_feeds(gpu, size):
    """Half is rings, and half is host slots."""
    each = size // FEEDS // 2 // MIB
    keys = f"page-size = 1M\nring-size = {each}M\nslots = {each}\n"
    config = "".join(f"[feed f{number}]\n{keys}" for number in range(FEEDS))
    with contextlib.closing(harness.Daemon(config, gpu)) as daemon:
        return seconds_of(daemon.start)


def start_managed(gpu, size):
    """It has a descriptor store, room for a buffer of this size, and a small one on the GPU."""
    daemon = manager.ManagedDaemon(f"user-host-memory = {2 * size}\n", gpu)
    daemon.start()
    daemon.ask("buffer.create", name="small", size=8, memory="gpu")
    return daemon


def adopt(daemon):
    """A transfer waits until its buffer is pinned again."""
    daemon.start()
    daemon.ask("copy", to="small", from_="large", size=8)


def make_and_adopt(daemon, size):
    made = seconds_of(daemon.ask, "buffer.create", name="large", size=size)
    daemon.kill()
    adopted = seconds_of(adopt, daemon)
    daemon.remove_buffer("large")
    return made, adopted


def limits(options):
    """The best times for start_with_feeds(), and for both steps of make_and_adopt()."""
    if options.quick:
        return None, None, None
    program = harness.BUILD / "tests/bench/files/memory_limit"
    laps = harness.run(program, options.gpu, options.size, options.size // 2)
    start, make, pin, on_gpu = map(float, laps.stdout.split())
    return start + make / 2 + on_gpu, make, start + pin


def report_times(case, size, limit, tenth, whole):
    case = f"{case} {size_text(size)}"
    row = {"unit": "s", "ours": whole}
    print_row("S10", f"beside the limit: {case}", **row, baseline=limit, at_most=1.25)
    print_row("S10", f"beside a tenth of the size: {case}", **row, baseline=tenth, at_most=11)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--size", type=int, help="of all the memory, in bytes")
    options = parser.parse_args()
    options.size = options.size or (320 * MIB if options.gpu == "host" else 64 << 30)
    sizes = options.size // 10, options.size
    to_start, to_make, to_adopt = limits(options)

    started = [start_with_feeds(options.gpu, size) for size in sizes]
    report_times("start with rings and slots of", options.size, to_start, *started)
    with contextlib.closing(start_managed(options.gpu, options.size)) as daemon:
        made, adopted = zip(*[make_and_adopt(daemon, size) for size in sizes], strict=True)
    report_times("make a host buffer of", options.size, to_make, *made)
    report_times("restart, and adopt a host buffer of", options.size, to_adopt, *adopted)


if __name__ == "__main__":
    main()
