"""Producers and their spans."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import _gpustage as native
import numpy as np

from ._array import Array
from ._device import ALL_WORK, Device, stream_number
from ._feed import Attachment, FeedInfo, FeedMemory
from ._operand import operand
from ._transfer import COPY, Transfer
from ._wait import wait

DETAILS = np.dtype(
    [("time_ns", "u8"), ("flags", "u4"), ("user", "u1", 24), ("packets", "u8", 8)], align=True
)


def _abandon(handle: native.Handle) -> None:
    try:
        native.producer_stop_run(handle, True, 0)
    finally:
        native.producer_leave(handle)


class Span(Array):
    """Pages to fill, one a row. Leaving a `with` block commits them, or after an error none."""

    def __init__(self, producer: Producer, arrival: Any, dtype: np.dtype[Any], stream: int) -> None:
        self._native, address, pages = arrival
        self.pages: int = pages
        self._producer = producer
        self._stream = stream
        self._details: Any = None
        info = producer._info
        pitch = info.slot_stride if info.slots and info.slot_stride != info.page_size else None
        memory = producer._hold(address, info.slots_on_gpu or not info.slots, False)
        super().__init__(memory, (pages, info.page_size // dtype.itemsize), dtype, 0, pitch)

    @property
    def details(self) -> Any:
        """What to say of each page, as a structured array: time_ns, flags, user and packets."""
        if self._details is None:
            self._details = np.zeros(self.pages, DETAILS)
        return self._details

    def commit(self, size: int | None = None, *, stream: Any = None) -> None:
        """
        Hands over the first `size` bytes, after the work on `stream`. With no stream here or in
        the acquire, it first waits for all of this process's GPU work.
        """
        memory = self._memory
        device, handle = memory.live()
        after = stream_number(stream) or self._stream
        # For host slots the library would not wait.
        if after == ALL_WORK and memory.exposed and not memory.on_gpu:
            native.synchronize(device.handle)
        details = None if self._details is None else self._details.tobytes()
        size = self.nbytes if size is None else size
        try:
            native.producer_commit(handle, self._native, size, details, after)
        except KeyboardInterrupt:
            # It comes after the commit has taken effect.
            self._producer._let_go(memory, "this span was committed")
            raise
        self._producer._let_go(memory, "this span was committed")

    def __enter__(self) -> Span:
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        if self._memory.ended:
            return
        if kind is None:
            self.commit()
        else:
            with contextlib.suppress(OSError, ValueError):
                self.commit(0)


class Producer(Attachment):
    """Closing ends the open run. It is aborted after an error in `with`, or if never closed."""

    def __init__(self, device: Device, feed: str, can_wait: bool, replay: bool) -> None:
        handle = native.producer_open(device.handle, feed, can_wait, replay)
        self._info = FeedInfo(*native.producer_info(handle))
        super().__init__(device, handle, feed, self._info.page_size, _abandon)

    @property
    def info(self) -> FeedInfo:
        return FeedInfo(*native.producer_info(self._live()[1]))

    def fileno(self) -> int:
        """To poll: readable when an acquire that timed out is worth trying again."""
        return native.producer_fd(self._live()[1])

    def start_run(
        self, header: Mapping[str, object] | None = None, *, timeout: float | None = None
    ) -> None:
        """Ends the open run and starts one. The header's values become text."""
        keys = tuple((key, str(value)) for key, value in (header or {}).items())
        wait(lambda ms: native.producer_start_run(self._live()[1], keys, ms), timeout)

    def stop_run(self, *, aborted: bool = False, timeout: float | None = None) -> None:
        wait(lambda ms: native.producer_stop_run(self._live()[1], aborted, ms), timeout)

    def acquire(
        self,
        pages: int = 1,
        dtype: Any = "uint8",
        *,
        timeout: float | None = None,
        stream: Any = None,
    ) -> Span:
        """At least one free slot and at most `pages`; with slots = 0, just so many of the ring."""
        item, number = self._item(dtype), stream_number(stream)
        self._finish(failed=False)
        arrival = self._arrive(
            lambda ms: native.producer_acquire(self._live()[1], pages, self._arrived, ms), timeout
        )
        return Span(self, arrival, item, number)

    def write(self, array: Any) -> None:
        """Copies a contiguous array into the feed. What does not fill a page makes a short one."""
        device, info = self._live()[0], self._info
        source = operand(device, array, ALL_WORK)
        if source.may_be_in_use:
            native.synchronize(device.handle)
        if isinstance(array, Array):
            rest = array.view(np.uint8)
        else:
            _, address, size, on_gpu = source.region
            memory = FeedMemory(device, self._live()[1], address, on_gpu, True)
            rest = Array(memory, (size,), np.dtype(np.uint8))
        has_gaps = info.slots and info.slot_stride != info.page_size
        most = 1 if has_gaps else max(info.ring_pages // 8, 1)

        while len(rest):
            with self.acquire(min(-(-len(rest) // info.page_size), most)) as span:
                size = min(len(rest), span.nbytes)
                to = span.view(np.uint8)[:size]
                if to.on_gpu or rest.on_gpu:
                    Transfer(device, COPY, (to, rest[:size], None)).run()
                else:
                    np.copyto(np.asarray(to), np.asarray(rest[:size]))
                span.commit(size)
            rest = rest[size:]

    def lose(self, pages: int, *, no_slot: bool = False) -> None:
        """Counts pages as lost: at the source, or because an acquire timed out."""
        native.producer_lose(self._live()[1], pages, no_slot)

    def _finish(self, failed: bool) -> None:
        handle = self._live()[1]
        while self._arrived:
            native.producer_commit(handle, self._arrived.pop()[0], 0, None, ALL_WORK)
        if failed:
            native.producer_stop_run(handle, True, 0)

    def _leave(self, handle: native.Handle) -> None:
        native.producer_leave(handle)
