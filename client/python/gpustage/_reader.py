"""Readers and their windows."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import _gpustage as native
import numpy as np

from ._array import Array
from ._device import ALL_WORK, NO_WORK, Device, stream_number
from ._feed import Attachment, FeedInfo

if TYPE_CHECKING:
    from numpy.typing import NDArray

FIRST, LAST, ABORTED, GAP = 1, 2, 4, 8
SEEKS = ("sequence", "time", "oldest", "newest")
PAGE = np.dtype(
    [
        ("sequence", "u8"),
        ("time_ns", "u8"),
        ("run", "u8"),
        ("lost_before", "u8"),
        ("length", "u4"),
        ("flags", "u4"),
        ("user", "u1", 24),
        ("packets", "u8", 8),
    ]
)


class LossWarning(RuntimeWarning):
    """A run was aborted or lost pages after its last window, so that no window could say so."""


class Run(NamedTuple):
    number: int
    first_sequence: int
    start_time_ns: int
    header: dict[str, str]


class Window(Array):
    """Pages of one run, as a flat array. Leaving a `with` block releases it."""

    run: Run
    size: int  # in bytes; the array also has the zeros that complete a last, partial item
    missed: int  # pages overwritten before this reader came to them,
    missed_from: int  # starting at this sequence number
    lost_after: int  # pages lost at the very end of the run

    def __init__(self, reader: Reader, arrival: Any, dtype: np.dtype[Any], stream: int) -> None:
        self._arrival = arrival
        self._native, address, self.size, flags, self._table = arrival[:5]
        self.missed, self.missed_from, self.lost_after, run = arrival[5:]
        if run is not None:
            reader._run = Run(*run)
        self.run = reader._run
        self.pages = len(self._table) // PAGE.itemsize
        self.first = bool(flags & FIRST)
        self.last = bool(flags & LAST)
        self.aborted = bool(flags & ABORTED)
        self.gap = bool(flags & GAP)
        self._reader = reader
        self._stream = stream
        self._step = self.pages
        length = -(-self.size // dtype.itemsize)
        super().__init__(reader._hold(address, True, True), (length,), dtype)

    @property
    def table(self) -> NDArray[Any]:
        """The page table, as a structured array with an entry for each page."""
        return np.frombuffer(self._table, PAGE)

    @property
    def sequences(self) -> NDArray[np.uint64]:
        return self.table["sequence"]

    def release(self, pages: int | None = None, *, stream: Any = None) -> None:
        """
        Gives back the first `pages`, after the work on `stream`. With no stream here or in the
        acquire, it first waits for all of this process's GPU work.
        """
        memory = self._memory
        handle = memory.live()[1]
        after = stream_number(stream) or self._stream
        if after == ALL_WORK and not memory.exposed:
            after = NO_WORK
        pages = self._step if pages is None else pages
        try:
            native.reader_release(handle, self._native, pages, after)
        except (native.OverwrittenError, KeyboardInterrupt):
            # Both come after the release has taken effect.
            self._reader._let_go(memory, "this window was released")
            raise
        self._reader._let_go(memory, "this window was released")

    def __enter__(self) -> Window:
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        if kind is not None:
            self._reader._unfinished.append(self)
        elif not self._memory.ended:
            self.release()


class Reader(Attachment):
    """A place in a feed. One thread at a time may acquire."""

    _run: Run

    def __init__(self, device: Device, feed: str, name: str | None, monitor: bool) -> None:
        handle = native.reader_open(device.handle, feed, name, monitor)
        super().__init__(device, handle, feed, native.reader_info(handle)[0], native.reader_leave)
        self.name = name
        # Released when the program goes on, but not if it fails: a named reader gets them again.
        self._unfinished: list[Window] = []

    @property
    def info(self) -> FeedInfo:
        return FeedInfo(*native.reader_info(self._live()[1]))

    def fileno(self) -> int:
        """To poll: readable when an acquire that timed out is worth trying again."""
        return native.reader_fd(self._live()[1])

    def acquire(
        self,
        pages: int = 1,
        dtype: Any = "uint8",
        *,
        least: int | None = None,
        timeout: float | None = None,
        stream: Any = None,
    ) -> Window:
        """The next `pages`, or at least `least`. A run's last window may be short or empty."""
        item, number = self._item(dtype), stream_number(stream)
        fewest = pages if least is None else least
        self._finish(failed=False)
        arrival = self._arrive(
            lambda ms: native.reader_acquire(self._live()[1], fewest, pages, self._arrived, ms),
            timeout,
        )
        return Window(self, arrival, item, number)

    def windows(
        self,
        pages: int = 1,
        dtype: Any = "uint8",
        *,
        step: int | None = None,
        least: int | None = None,
        runs: int | None = 1,
        timeout: float | None = None,
        stream: Any = None,
    ) -> Iterator[Window]:
        """
        Yields the windows of `runs` runs, or with None of all, but no empty one. Each is released
        when the loop goes on. With `step`, each starts that many pages after the last.
        """
        if step is not None and not 0 < step <= pages:
            raise ValueError(f"the step is 1 to {pages} pages, not {step}")
        open_run = None
        while runs is None or runs > 0:
            window = self.acquire(pages, dtype, least=least, timeout=timeout, stream=stream)
            if runs is not None and open_run not in (None, window.run.number):
                # That run's last window was overwritten.
                runs -= 1
                if not runs:
                    self._let_go(window._memory, "this window was put back")
                    self._arrived.insert(0, window._arrival)
                    message = f"run {open_run} of feed {self.feed} lost pages at its end"
                    warnings.warn(message, LossWarning, stacklevel=2)
                    return
            open_run = None if window.last else window.run.number
            window._step = min(step or pages, window.pages)
            self._unfinished.append(window)
            if window.pages:
                yield window
            elif window.aborted or window.gap:
                what = "was aborted" if window.aborted else "lost pages at its end"
                message = f"run {window.run.number} of feed {self.feed} {what}"
                warnings.warn(message, LossWarning, stacklevel=2)
            self._finish(failed=False)
            if runs is not None and window.last:
                runs -= 1

    def seek(
        self, value: int = 0, whence: Literal["sequence", "time", "oldest", "newest"] = "sequence"
    ) -> None:
        """To a sequence number, a time in ns, or pages after the oldest or before the newest."""
        if whence not in SEEKS:
            raise ValueError(f"cannot seek by {whence!r}: choose from {', '.join(SEEKS)}")
        self._finish(failed=False)
        while self._arrived:
            Window(self, self._arrived.pop(0), self._item("uint8"), NO_WORK).release()
        native.reader_seek(self._live()[1], SEEKS.index(whence), value)

    def _finish(self, failed: bool) -> None:
        while self._unfinished:
            window = self._unfinished.pop(0)
            if not failed and not window._memory.ended:
                window.release()

    def _leave(self, handle: native.Handle) -> None:
        native.reader_leave(handle)
