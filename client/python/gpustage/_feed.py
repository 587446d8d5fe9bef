"""What readers and producers have in common."""

from __future__ import annotations

import contextlib
import enum
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import _gpustage as native
import numpy as np

from ._array import Memory, as_dtype
from ._device import Device
from ._wait import wait

Self = TypeVar("Self", bound="Attachment")


class FeedInfo(NamedTuple):
    page_size: int
    ring_pages: int
    slots: int
    slot_stride: int
    slot_offset: int
    slots_on_gpu: bool
    overwrite: bool


class PageFlag(enum.IntFlag):
    SHORT = 1
    INCOMPLETE = 2
    GAP = 4
    GAP_UNKNOWN = 8
    DAMAGED = 16


class FeedMemory(Memory):
    """Pages of a ring, or slots."""

    def __init__(
        self, device: Device, handle: native.Handle, address: int, on_gpu: bool, read_only: bool
    ) -> None:
        super().__init__(device, handle, on_gpu)
        self._address = address
        self._read_only = read_only

    def address(self) -> int:
        self.live()
        return self._address

    def read_only(self) -> bool:
        return self._read_only


def _quietly(leave: Callable[[native.Handle], None], handle: native.Handle) -> None:
    with contextlib.suppress(OSError, ValueError):
        leave(handle)


class Attachment:
    """A reader or a producer."""

    def __init__(
        self,
        device: Device,
        handle: native.Handle,
        feed: str,
        page_size: int,
        abandon: Callable[[native.Handle], None],
    ) -> None:
        self.feed = feed
        self.page_size = page_size
        self._open: tuple[Device, native.Handle] | None = (device, handle)
        self._held: set[Memory] = set()
        self._arrived: list[Any] = []
        # Tensors keep the handle, but they must not keep its place in the feed.
        self._finalizer = weakref.finalize(self, _quietly, abandon, handle)

    def _live(self) -> tuple[Device, native.Handle]:
        live = self._open
        if live is None:
            raise ValueError(f"this {type(self).__name__.lower()} of feed {self.feed} is closed")
        return live

    def _item(self, dtype: Any) -> np.dtype[Any]:
        item = as_dtype(dtype)
        if self.page_size % item.itemsize:
            raise ValueError(f"pages of {self.page_size} bytes hold no whole number of {item}")
        return item

    def _arrive(self, acquire: Callable[[int], None], timeout: float | None) -> Any:
        """Gives what acquire() adds to `_arrived`, or what it did before an interruption."""
        if not self._arrived:
            wait(acquire, timeout)
        return self._arrived.pop(0)

    def _hold(self, address: int, on_gpu: bool, read_only: bool) -> Memory:
        memory = FeedMemory(*self._live(), address, on_gpu, read_only)
        self._held.add(memory)
        return memory

    def _let_go(self, memory: Memory, why: str) -> None:
        self._held.discard(memory)
        memory.end(why)

    def _finish(self, failed: bool) -> None:
        """What closing does first."""
        raise NotImplementedError

    def _leave(self, handle: native.Handle) -> None:
        raise NotImplementedError

    def _close(self, failed: bool) -> None:
        if not self._finalizer.detach():
            return
        handle = self._live()[1]
        # A forked child leaves alone what its parent holds, and the first error is the one to see.
        with contextlib.suppress(OSError if failed else ChildProcessError):
            try:
                self._finish(failed)
            finally:
                self._open = None
                for memory in list(self._held):
                    self._let_go(memory, f"its {type(self).__name__.lower()} is closed")
                self._leave(handle)

    def close(self) -> None:
        self._close(failed=False)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        self._close(failed=kind is not None)
