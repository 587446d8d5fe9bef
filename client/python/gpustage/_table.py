"""Tables, whose rows come to the GPU by index."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import _gpustage as native

from ._buffer import Buffer
from ._device import Device
from ._frameworks import Indices, NumPy, framework_for
from ._operand import host_indices
from ._transfer import GATHER, Route, route_number


class Table:
    """
    A buffer whose first axis is rows. `sms` caps the SMs that a gather uses, and 0 launches no
    kernel. A table whose buffer has a name can be pickled.
    """

    def __init__(self, buffer: Buffer, sms: int | None = None, route: Route = "auto") -> None:
        if not buffer.shape:
            raise ValueError("a table needs an axis of rows")
        self.buffer = buffer
        self.shape = buffer.shape
        self.dtype = buffer.dtype
        self.sms = sms
        self._route = route
        self._route_number = route_number(route)
        self._size = buffer.nbytes
        self._row_size = math.prod(buffer.shape[1:]) * buffer.dtype.itemsize
        self._frameworks: dict[type, NumPy] = {}  # by the type of the indices
        self._background: tuple[ThreadPoolExecutor, native.Handle] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.buffer, self.sms, self._route)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<gpustage.Table {self.dtype}{list(self.shape)}>"

    def _prepare(
        self, device: Device, given: Any, copy: bool
    ) -> tuple[Any, Indices, int, native.Transfer]:
        """Gives the empty result, the indices, the current stream and the transfer."""
        if isinstance(given, tuple):
            raise TypeError("a table takes indices of rows only: use table[rows][:, columns]")
        if isinstance(given, slice):
            given = range(len(self))[given]
        framework = self._frameworks.get(type(given))
        if framework is None:
            framework = framework_for(given, device)(device, self.dtype)
            self._frameworks[type(given)] = framework
        indices = framework.indices(given, copy)
        count = math.prod(indices.shape)
        if indices.on_gpu:
            if device.is_host:
                raise ValueError("gpustaged runs on `host`, and cannot reach indices on a GPU")
        elif count and not copy and native.is_pinned(device.handle, indices.address):
            # A kernel would read them in place, by when the caller may have changed them.
            indices = framework.indices(given, True)
        rows, address = framework.empty(indices.shape + self.shape[1:])
        transfer = (
            GATHER,
            (None, address, count * self._row_size, True),
            self.buffer._memory.region(0, self._size),
            (None, indices.address, count * indices.itemsize, indices.on_gpu),
            count,
            self._row_size,
            indices.itemsize,
            self._route_number,
            self.sms,
        )
        return rows, indices, framework.stream(), transfer

    def __getitem__(self, indices: Any) -> Any:
        """The rows, as a new array of the indices' framework, queued on its current stream."""
        memory = self.buffer._memory
        device = memory.live()[0]
        rows, _kept, stream, transfer = self._prepare(device, indices, copy=False)
        memory.precede(stream)
        device.unchecked = memory.exposed = True
        try:
            native.transfer_enqueue(device.handle, transfer, stream)
        finally:
            if device.is_host:
                device.check(stream)
        return rows

    def prefetch(self, indices: Any) -> Future[Any]:
        """Gathers on a thread and a stream of its own. The result is complete, and checked."""
        memory = self.buffer._memory
        device = memory.live()[0]
        rows, kept, stream, transfer = self._prepare(device, indices, copy=True)
        # The current stream may still write the indices, or use the memory that the rows got.
        memory.precede(stream)
        memory.exposed = True
        ready = native.mark(device.handle, stream)
        if self._background is None:
            thread = ThreadPoolExecutor(1, "gpustage-prefetch")
            self._background = thread, native.new_stream(device.handle)
        thread, side = self._background

        def fetch(_kept: Indices) -> Any:
            native.follow(device.handle, side, ready)
            try:
                native.transfer_enqueue(device.handle, transfer, side)
            finally:
                native.transfer_check(device.handle, side)
            return rows

        return thread.submit(fetch, kept)

    def batches(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Yields the rows for each array of indices, while the next are on their way."""
        coming = None
        for indices in batches:
            current, coming = coming, self.prefetch(indices)
            if current is not None:
                yield current.result()
        if coming is not None:
            yield coming.result()

    def keep_hot(self, rows: Any) -> None:
        """Keeps these rows of a frozen host table on the GPU too, once for all its clients."""
        for to_host in ("cpu", "get"):
            if hasattr(rows, "__cuda_array_interface__") and hasattr(rows, to_host):
                rows = getattr(rows, to_host)()
        chosen = host_indices(rows).astype("int64")
        handle = self.buffer._memory.live()[1]
        native.buffer_keep_hot(handle, self._row_size, chosen.ctypes.data, chosen.size)
