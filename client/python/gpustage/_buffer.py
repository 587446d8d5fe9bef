"""Buffers."""

from __future__ import annotations

import contextlib
import weakref
from typing import TYPE_CHECKING, Any, TypeVar

import _gpustage as native

from ._array import Array, Exposure, Memory, as_dtype

if TYPE_CHECKING:
    from ._connection import Connection

Self = TypeVar("Self", bound="Buffer")

# Those of unpickled buffers, by runtime directory and GPU.
_connections: weakref.WeakValueDictionary[object, Connection] = weakref.WeakValueDictionary()
# By name, since GPU work through one handle of a buffer concerns the others.
_exposures: weakref.WeakValueDictionary[str, Exposure] = weakref.WeakValueDictionary()


class BufferMemory(Memory):
    def address(self) -> int:
        return native.buffer_address(self.live()[1], False)

    def read_only(self) -> bool:
        return native.buffer_info(self.live()[1])[4]

    def region(self, offset: int, size: int) -> native.Region:
        return self.live()[1], offset, size, self.on_gpu


def _reopen(runtime_dir: str, gpu: int | str | None, name: str) -> Buffer:
    from ._connection import Connection

    # The connection may have been closed, or its daemon replaced.
    if (connection := _connections.get((runtime_dir, gpu))) is not None:
        with contextlib.suppress(ValueError, ConnectionError):
            return connection.open(name)
    connection = _connections[runtime_dir, gpu] = Connection(runtime_dir, gpu)
    return connection.open(name)


class Buffer(Array):
    """Memory of the daemon's, on the host or the GPU. One with a name can be pickled."""

    def __init__(self, connection: Connection, handle: native.Handle, name: str | None) -> None:
        size, on_gpu, typestr, shape, _, _ = native.buffer_info(handle)
        dtype = as_dtype(typestr or "uint8")
        if not shape and (size != dtype.itemsize or not typestr):
            shape = (size // dtype.itemsize,)
        device = connection._on_its_gpu("a GPU buffer") if on_gpu else connection._live()
        super().__init__(BufferMemory(device, handle, on_gpu), shape, dtype)
        self.connection = connection
        self.name = name
        if name is not None:
            self._memory.exposure = _exposures.setdefault(name, self._memory.exposure)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.name is None:
            return super().__reduce__()
        return _reopen, (self.connection.runtime_dir, self.connection._own_gpu, self.name)

    @property
    def frozen(self) -> bool:
        return self._memory.read_only()

    @property
    def device_pointer(self) -> int:
        """Where kernels reach it. They read a host buffer in place, across the link."""
        self._memory.exposed = True
        return native.buffer_address(self._memory.live()[1], True)

    def freeze(self) -> None:
        """Says that the contents are final."""
        native.buffer_freeze(self._memory.live()[1])

    def close(self) -> None:
        """The memory stays mapped for as long as tensors refer to it."""
        self._memory.end("this buffer is closed")

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
