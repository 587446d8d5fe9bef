"""P1: the Python package beside the C API, and GraphSAGE beside PyTorch's pinned index_select."""

import argparse
import ctypes
import importlib
import json
import math
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("GPUSTAGE_BUILD", ROOT / "build")).resolve()
sys.path[:0] = map(str, [BUILD / "client/python", ROOT / "client/python/examples"])
sys.path.insert(0, str(ROOT / "client/python"))
gpustage = importlib.import_module("gpustage")

ROW, PAGE, WINDOW_PAGES = 512, 64 << 10, 256
ROUNDS = 3  # in which the two sides take turns
DEFAULT_STREAM = 1
KERNEL_CYCLES = 300_000  # about 160 us


class Baseline:
    """Calls the functions of baseline.c. Each argument is a number, bytes or a function."""

    def __init__(self, runtime_dir):
        self.library = ctypes.CDLL(BUILD / "tests/bench/python/baseline.so")
        self.library.gpustage_error.restype = ctypes.c_char_p
        self("connect", runtime_dir.encode())

    def __call__(self, name, *arguments):
        words = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
        if getattr(self.library, f"baseline_{name}")(*words) < 0:
            raise SystemExit(self.library.gpustage_error().decode())


def report(case, unit, ours, baseline, **bounds):
    row = {"id": "P1", "case": case, "unit": unit, "ours": ours, "baseline": baseline}
    print(json.dumps(row | bounds), flush=True)


def compare(case, options, ours, baseline):
    """Each side gives a rate in bytes a second."""
    sides = [ours] if options.quick else [ours, baseline]
    rounds = [[side() / 1e9 for side in sides] for _ in range(ROUNDS)]
    rates = [statistics.median(side) for side in zip(*rounds, strict=True)]
    report(case, "GB/s", rates[0], None if options.quick else rates[1], at_least=0.95)


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def address(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr()


def time_gather(gs, c, table, lists, on_gpu, options):
    count, rows = lists.shape
    each = list(lists)
    out = table[each[0]]
    if out[:, 0].tolist() != each[0].tolist():
        raise SystemExit("a gather gave a wrong row")

    def ours(calls):
        for call in range(calls):
            table[each[call % count]]
        gs.check(DEFAULT_STREAM)

    def baseline(calls):
        c("gather", address(out), address(lists), on_gpu, rows, count, calls, DEFAULT_STREAM)

    for warm_up in ours, baseline:
        warm_up(2)
    calls = math.ceil(options.seconds / ROUNDS / (timed(ours, 3) / 3))
    compare(
        f"gather of {rows:,} rows of 512 B, {'GPU' if on_gpu else 'host'} indices, against C",
        options,
        lambda: calls * rows * ROW / timed(ours, calls),
        lambda: calls * rows * ROW / timed(baseline, calls),
    )


def measure_gathers(gs, c, torch, options):
    length = (16 << 30 if torch else 16 << 20) // ROW

    def number_rows(buffer):
        np.asarray(buffer)[:, 0] = np.arange(length)

    table = gs.table(gs.shared("table", (length, ROW // 4), "int32", number_rows))
    c("open_table", b"table")
    for rows in (1000, 10_000, 100_000, 1_000_000) if torch else (1000,):
        lists = np.random.default_rng(rows).integers(0, length, (4_000_000 // rows, rows))
        time_gather(gs, c, table, torch.from_numpy(lists) if torch else lists, False, options)
        if torch:
            time_gather(gs, c, table, torch.from_numpy(lists).to(gs.device), True, options)


def produce(runtime_dir, pages):
    Baseline(runtime_dir)("produce", b"adc0", pages)


def measure_windows(gs, c, torch, options):
    gs.add_feed("adc0", page_size=PAGE, slots=10, ring_size="1G" if torch else "64M")
    windows = max(int(options.seconds * 25e9 / (WINDOW_PAGES * PAGE)) if torch else 0, 4)
    to_tensor = (torch or np).from_dlpack
    times = []

    def work():
        times.append(time.perf_counter())
        for _ in range(3 if torch else 0):
            torch.cuda._sleep(KERNEL_CYCLES)

    def ours(stream):
        with gs.reader("adc0") as reader:
            for window in reader.windows(WINDOW_PAGES, "int16", stream=stream):
                to_tensor(window)
                work()

    def baseline(stream):
        c("read", b"adc0", WINDOW_PAGES, ctypes.CFUNCTYPE(None)(work), stream or 0)

    def rate(read, stream):
        """From the first window until the last has been released."""
        times.clear()
        run = producer.submit(produce, gs.runtime_dir, windows * WINDOW_PAGES)
        read(stream)
        seconds = time.perf_counter() - times[0]
        run.result()
        if len(times) != windows:
            raise SystemExit(f"{len(times)} of {windows} windows arrived")
        return (windows - 1) * WINDOW_PAGES * PAGE / seconds

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as producer:
        for stream, how in (None, "the default release"), (DEFAULT_STREAM, "release on a stream"):
            compare(
                f"windows of 16 MiB, busy, {how}, against C",
                options,
                lambda stream=stream: rate(ours, stream),
                lambda stream=stream: rate(baseline, stream),
            )


def measure_training(gs, options):
    graphsage = importlib.import_module("graphsage")
    graph = graphsage.Graph(4_000_000, ROW // 4, gs.device)

    def epoch(features):
        epochs = list(graphsage.train(graph, features, 3, 32768))[1:]
        if epochs[-1][1] < 0.8:
            raise SystemExit("GraphSAGE has not learnt")
        return 1000 * min(seconds for seconds, _ in epochs)

    pinned = None if options.quick else epoch(graphsage.PinnedFeatures(graph.features, gs.device))
    buffer = gs.table(graph.features).buffer
    for sms, how in (None, "no cap"), (8, "8 SMs"), (0, "no SMs"):
        ours = epoch(gs.table(buffer, sms=sms))
        report(f"GraphSAGE epoch, {how}, against pinned index_select", "ms", ours, pinned)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*")
    parser.add_argument("--gpu", default="0")
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    os.environ["PATH"] = f"{BUILD}{os.pathsep}{os.environ['PATH']}"

    try:
        torch = None if options.gpu == "host" else importlib.import_module("torch")
    except ImportError:
        print(json.dumps({"id": "P1", "case": "Python", "skipped": "it needs PyTorch"}))
        return
    with gpustage.private_daemon(gpu=options.gpu) as daemon, daemon.connect() as gs:
        c = Baseline(daemon.runtime_dir)
        if torch:
            torch.cuda.set_device(gs.device)
        measure_gathers(gs, c, torch, options)
        measure_windows(gs, c, torch, options)
        if torch:
            measure_training(gs, options)


if __name__ == "__main__":
    main()
