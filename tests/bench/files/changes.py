"""S11: the pages that a source which cannot wait loses while buffers and feeds come and go."""

import contextlib
import time

import harness
from benchmark import argument_parser, print_row

MIB = 1 << 20
# Each with its keys, and its rate in GB/s.
FEEDS = {
    "default slots": ([], 10),
    "10 host slots": (["slots=10"], 1),
    "10 GPU slots": (["slots=10", "slot-memory=gpu"], 1),
}


def first_transfers(daemon):
    """They start the daemon's threads, streams and staging."""
    for route in "dma", "pack", "kernel":
        rows = list(range(0, 4000, 2))
        daemon.ask("gather", to="gpu", from_="host", indices=rows, row_size=100, route=route)


def steps(daemon, size, seconds):
    keys = ["page-size=1M", f"ring-size={size}", f"slots={size // MIB}"]
    return {
        "no change": lambda: time.sleep(4 * seconds),
        "a host buffer is made": lambda: daemon.ask("buffer.create", name="host", size=size),
        "a GPU buffer is made": lambda: daemon.ask(
            "buffer.create", name="gpu", size=size, memory="gpu"
        ),
        "the first transfers": lambda: first_transfers(daemon),
        "a feed is added": lambda: daemon.ctl("feed", "add", "new", *keys),
        "the host buffer is removed": lambda: daemon.remove_buffer("host"),
        "the GPU buffer is removed": lambda: daemon.remove_buffer("gpu"),
        "the feed is removed": lambda: daemon.ctl("feed", "remove", "new"),
    }


def report_losses(options, name, keys, rate):
    on_host = options.gpu == "host"
    with contextlib.closing(harness.Daemon("", options.gpu)) as daemon:
        daemon.start()
        daemon.ctl("feed", "add", "live", "page-size=64K", *keys)
        pace = rate * (10**7 if on_host else 10**9)
        daemon.spawn_ctl("generate", "live", "--rate", pace, "--bytes", "1000G")
        harness.eventually(lambda: daemon.feed("live")["pages_published"])
        for step, work in steps(daemon, (20 if on_host else 4096) * MIB, options.seconds).items():
            before = daemon.feed("live")["pages_lost"]
            work()
            # The driver may still be clearing memory that was freed.
            time.sleep(options.seconds / 5)
            lost = daemon.feed("live")["pages_lost"] - before
            case = f"{step}: {name} at {pace / 1e9:g} GB/s"
            print_row("S11", case, unit="pages", ours=lost, at_most=0)


def main():
    options = argument_parser(__doc__).parse_args()
    for name, (keys, rate) in FEEDS.items():
        report_losses(options, name, keys, rate)


if __name__ == "__main__":
    main()
