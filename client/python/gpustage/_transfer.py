"""Copy, batch, gather and scatter between any arrays."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias

import _gpustage as native
import numpy as np

from ._device import ALL_WORK, DEFAULT_STREAM, Device, stream_number
from ._operand import NO_REGION, Operand, host_indices, operand
from ._wait import wait

Route: TypeAlias = Literal["auto", "dma", "pack", "kernel"]
ROUTES = ("auto", "dma", "pack", "kernel")
COPY, BATCH, GATHER, SCATTER = range(4)


def route_number(route: Route) -> int:
    if route not in ROUTES:
        raise ValueError(f"there is no route {route!r}: choose from {', '.join(ROUTES)}")
    return ROUTES.index(route)


class Ticket:
    """A transfer that may not have ended."""

    def __init__(self, device: Device, number: int, operands: object) -> None:
        self._pending: tuple[Device, object] | None = (device, operands)
        self._number = number

    def wait(self, timeout: float | None = None) -> None:
        """Waits for the transfer, and raises its error."""
        if self._pending is not None:
            handle = self._pending[0].handle
            wait(lambda ms: native.transfer_wait(handle, self._number, ms), timeout)
            self._pending = None


def _check_dtypes(to: Operand, source: Operand) -> None:
    if to.typestr != source.typestr and "|u1" not in (to.typestr, source.typestr):
        raise ValueError(
            f"a transfer does not convert {source.typestr} to {to.typestr}: view one as the other"
        )


def _row_size(table: Operand, rows: Operand, indices: Operand) -> int:
    if indices.typestr not in ("<i4", "<i8"):
        raise TypeError(f"indices are int32 or int64, not {indices.typestr}")
    if not table.shape:
        raise ValueError("a table needs an axis of rows")
    size, count = math.prod(table.shape[1:]) * table.itemsize, math.prod(indices.shape)
    if rows.nbytes != count * size:
        raise ValueError(f"{count} rows of {size} bytes are not the {rows.nbytes} bytes given")
    return size


def _list_operand(device: Device, operation: int, entries: Any, stream: int) -> Operand:
    if operation == COPY:
        return Operand(NO_REGION, (), "", 0, None)
    if entries is None:
        raise TypeError("this transfer needs its indices or ranges")
    if isinstance(entries, np.ndarray) or not (
        hasattr(entries, "__dlpack__") or hasattr(entries, "__cuda_array_interface__")
    ):
        entries = host_indices(entries)
        entries = entries.astype(np.int64, copy=False) if operation == BATCH else entries
    return operand(device, entries, stream)


def _measure(operation: int, to: Operand, source: Operand, entries: Operand) -> tuple[int, int]:
    """Gives the count and the row size."""
    if to.read_only:
        raise ValueError("the destination is read-only: a window, a frozen buffer or the like")
    if operation == BATCH:
        if entries.nbytes and (entries.shape[1:] != (3,) or entries.typestr not in ("<i8", "<u8")):
            raise ValueError("each range is three 64-bit numbers: to, from and size")
        return entries.nbytes // 24, 0
    _check_dtypes(to, source)
    if operation == COPY:
        if to.nbytes != source.nbytes:
            raise ValueError(f"cannot copy {source.nbytes} bytes to an array of {to.nbytes}")
        return to.nbytes, 0
    table, rows = (source, to) if operation == GATHER else (to, source)
    return math.prod(entries.shape), _row_size(table, rows, entries)


class Transfer:
    """A checked transfer, which is then either run, submitted or enqueued."""

    def __init__(
        self,
        device: Device,
        operation: int,
        arrays: tuple[Any, Any, Any],
        stream: Any = None,
        route: Route = "auto",
        sms: int | None = None,
    ) -> None:
        self._device = device
        self._stream = stream_number(stream)
        to = operand(device, arrays[0], self._stream)
        source = operand(device, arrays[1], self._stream)
        entries = _list_operand(device, operation, arrays[2], self._stream)
        count, row_size = _measure(operation, to, source, entries)
        self._operands = (to, source, entries)
        self._native: native.Transfer = (
            operation,
            to.region,
            source.region,
            entries.region,
            count,
            row_size,
            entries.itemsize if row_size else 0,
            route_number(route),
            sms,
        )

    def _finish_own_work(self) -> None:
        if any(each.may_be_in_use for each in self._operands):
            native.synchronize(self._device.handle)

    def submit(self) -> Ticket:
        self._finish_own_work()
        number = native.transfer_submit(self._device.handle, self._native)
        return Ticket(self._device, number, self._operands)

    def run(self) -> None:
        if self._stream != ALL_WORK:
            self._enqueue()
        elif any(each.is_pointer_to_gpu for each in self._operands):
            self._finish_own_work()
            try:
                native.transfer_enqueue(self._device.handle, self._native, DEFAULT_STREAM)
            finally:
                self._device.check(DEFAULT_STREAM)
        else:
            self.submit().wait()

    def _enqueue(self) -> None:
        self._device.unchecked = True
        for each in self._operands:
            if each.memory:
                each.memory.exposed = True
        try:
            native.transfer_enqueue(self._device.handle, self._native, self._stream)
        finally:
            marker = self._device.hold(self._stream, [each.owner for each in self._operands])
            if written := self._operands[0].memory:
                written.written = marker
