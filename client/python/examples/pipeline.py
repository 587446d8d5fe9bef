"""
Two stages, each a process. The first squares the samples of one feed straight into the ring of a
second, which has no slots. The second adds them up.
"""

import argparse
import multiprocessing

import gpustage
import numpy as np

CONFIG = """
[feed samples]
page-size = 64K
ring-size = 16M
readers = square

[feed power]
page-size = 128K
slots = 0
ring-size = 32M
readers = total
"""


def array_module(gs):
    if gs.gpu == "host":
        return np
    import cupy

    cupy.cuda.Device(int(gs.device.removeprefix("cuda:"))).use()
    return cupy


def square(runtime_dir):
    with (
        gpustage.connect(runtime_dir) as gs,
        gs.reader("samples", name="square") as reader,
        gs.producer("power") as producer,
    ):
        xp = array_module(gs)
        for window in reader.windows(pages=32, dtype="int16"):
            if window.first:
                producer.start_run(window.run.header)
            span = producer.acquire(window.pages, "int32")
            power = xp.asarray(span).reshape(-1)[: len(window)]
            xp.square(xp.asarray(window), out=power, dtype="int32")
            span.commit(power.nbytes)


def total(runtime_dir):
    with gpustage.connect(runtime_dir) as gs, gs.reader("power", name="total") as reader:
        xp = array_module(gs)
        energy = 0
        for window in reader.windows(pages=32, dtype="int32"):
            energy += xp.asarray(window).sum(dtype="int64")
        print(f"{window.run.header['SOURCE']}: the stages found an energy of {energy}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", default="0", help="an index, a UUID or host (default: 0)")
    parser.add_argument("--samples", type=int, default=20_000_000)
    options = parser.parse_args()
    samples = np.random.default_rng(1).integers(-2048, 2048, options.samples, "int16")

    with gpustage.private_daemon(CONFIG, gpu=options.gpu) as daemon:
        # Neither CUDA nor gpustage survives a fork.
        context = multiprocessing.get_context("spawn")
        stages = [
            context.Process(target=stage, args=(daemon.runtime_dir,), daemon=True)
            for stage in (square, total)
        ]
        for stage in stages:
            stage.start()
        with daemon.connect() as gs, gs.producer("samples") as producer:
            producer.start_run({"SOURCE": "noise"})
            producer.write(samples)
        for stage in stages:
            stage.join()
            if stage.exitcode:
                raise SystemExit("a stage failed")
    print(f"NumPy found an energy of {np.square(samples, dtype='int64').sum()}")


if __name__ == "__main__":
    main()
