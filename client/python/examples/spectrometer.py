"""Reads one run of int16 samples from a feed, and plots its mean power spectrum."""

import argparse

import gpustage
import numpy as np
from matplotlib.figure import Figure


def mean_spectrum(reader, xp, points):
    """Gives the power in each channel, and the run's header."""
    power, spectra, header = xp.zeros(points // 2 + 1), 0, {}
    for window in reader.windows(pages=min(256, reader.info.ring_pages // 4) or 1, dtype="int16"):
        if window.gap:
            print(f"something is missing near page {window.sequences[0]}")
        samples = xp.from_dlpack(window)
        frames = samples[: len(samples) // points * points].reshape(-1, points)
        if len(frames):
            power += (abs(xp.fft.rfft(frames.astype("float32"))) ** 2).sum(axis=0)
        spectra += len(frames)
        header = window.run.header
    if not spectra:
        raise SystemExit(f"the run had no window of {points} samples")
    return np.array((power / spectra).tolist()), header


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("feed")
    parser.add_argument("plot", help="a .png, .svg or .pdf file")
    parser.add_argument("--points", type=int, default=4096, help="of each FFT (default: 4096)")
    options = parser.parse_args()

    with gpustage.connect() as gs, gs.reader(options.feed) as reader:
        xp = np
        if gs.gpu != "host":
            import cupy as xp

            xp.cuda.Device(int(gs.device.removeprefix("cuda:"))).use()
        power, header = mean_spectrum(reader, xp, options.points)

    unit = "Hz" if "SAMPLE_RATE" in header else "cycles a sample"
    frequencies = np.fft.rfftfreq(options.points, 1 / float(header.get("SAMPLE_RATE", 1)))
    figure = Figure()
    axes = figure.subplots()
    axes.semilogy(frequencies, power)
    axes.set(title=options.feed, xlabel=f"frequency ({unit})", ylabel="mean power")
    figure.savefig(options.plot)
    print(f"the peak is at {frequencies[power.argmax()]:g} {unit}")


if __name__ == "__main__":
    main()
