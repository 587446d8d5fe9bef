"""A connection's device, and streams on it."""

from __future__ import annotations

import threading
from collections import deque
from functools import cached_property
from typing import Any

import _gpustage as native

# As the library takes streams. DLPack and the CUDA array interface also call the default stream 1.
ALL_WORK = 0
NO_WORK = -1
DEFAULT_STREAM = 1


def stream_number(stream: Any) -> int:
    """The CUstream of a framework's stream or of a number, or ALL_WORK for None."""
    if stream is None:
        return ALL_WORK
    if hasattr(stream, "cuda_stream"):
        number = stream.cuda_stream
    elif hasattr(stream, "ptr"):
        number = stream.ptr
    elif hasattr(stream, "__cuda_stream__"):
        number = stream.__cuda_stream__()[1]
    else:
        number = stream
    if type(number) is not int or number < 0:
        raise TypeError(f"{stream!r} is no stream of PyTorch or CuPy, nor the address of one")
    return number or DEFAULT_STREAM


class Device:
    """What the objects of one connection share. It stays connected while any refers to it."""

    def __init__(self, gpu: str, handle: native.Handle) -> None:
        self.handle = handle
        self.is_host = gpu == "host"
        self.unchecked = False  # whether an enqueued transfer may still report an error
        self._in_use: deque[tuple[native.Handle, object]] = deque()
        self._lock = threading.Lock()

    @cached_property
    def index(self) -> int:
        return native.gpu_index(self.handle)

    def hold(self, stream: int, operands: object) -> native.Handle:
        """Keeps `operands` alive until the stream has passed the marker that this returns."""
        marker = native.mark(self.handle, stream)
        self._in_use.append((marker, operands))
        self._let_go()
        return marker

    def _let_go(self) -> None:
        with self._lock:
            while self._in_use and native.has_passed(self.handle, self._in_use[0][0]):
                self._in_use.popleft()

    def check(self, stream: int) -> None:
        """Waits for a stream or for all, and raises the first error of an enqueued transfer."""
        if stream == ALL_WORK:
            self.unchecked = False
            native.synchronize(self.handle)
        self._let_go()
        native.transfer_check(self.handle, stream or DEFAULT_STREAM)
