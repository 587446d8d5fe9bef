"""The daemon's memory as an array that NumPy, PyTorch and CuPy take without a copy."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import _gpustage as native
import numpy as np

from ._device import DEFAULT_STREAM, NO_WORK, Device

if TYPE_CHECKING:
    from numpy.typing import NDArray

DL_CPU, DL_CUDA, DL_CUDA_HOST, DL_CUDA_MANAGED = 1, 2, 3, 13
DL_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
DL_BFLOAT = 4
BFLOAT16 = np.dtype([("bfloat16", "<u2")])  # a stand-in, since NumPy has none


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """Takes what NumPy does, "bfloat16", and PyTorch's dtypes."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(dtype, torch.dtype):
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype == "bfloat16":
        return BFLOAT16
    found: np.dtype[Any] = np.dtype(dtype)
    if found.hasobject or found.subdtype or not found.itemsize:
        raise ValueError(f"dtype {found} is not a single item of a fixed size")
    return found


def dtype_text(dtype: np.dtype[Any]) -> str:
    """As the library takes it."""
    return "bfloat16" if dtype == BFLOAT16 else dtype.str


def as_host_array(array: Any) -> NDArray[Any]:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor) and array.dtype is torch.bfloat16:
        return np.asarray(array.view(torch.int16)).view(BFLOAT16)
    return np.asarray(array)


def as_shape(shape: int | Iterable[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))


def c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Exposure:
    """Whether this process may have GPU work on some memory."""

    exposed = False


class Memory:
    """What the views of one window, span or buffer share."""

    def __init__(self, device: Device, handle: native.Handle, on_gpu: bool) -> None:
        self._live: tuple[Device, native.Handle] | None = (device, handle)
        self._why_not = ""
        self.on_gpu = on_gpu
        self.exposure = Exposure()
        self.written: native.Handle | None = None  # the marker after our last transfer into it

    def live(self) -> tuple[Device, native.Handle]:
        """The device, and the handle that keeps the memory mapped."""
        live = self._live
        if live is None:
            raise ValueError(self._why_not)
        return live

    @property
    def exposed(self) -> bool:
        return self.exposure.exposed

    @exposed.setter
    def exposed(self, exposed: bool) -> None:
        self.exposure.exposed = exposed

    @property
    def ended(self) -> bool:
        return self._live is None

    def end(self, why: str) -> None:
        self._why_not = why
        self._live = self.written = None

    def precede(self, stream: native.Stream | None) -> None:
        """Makes a stream, or with None the caller, wait for our transfers into this memory."""
        marker = self.written
        if marker is None:
            return
        if stream is None:
            native.await_marker(self.live()[0].handle, marker)
        else:
            native.follow(self.live()[0].handle, stream, marker)

    def address(self) -> int:
        raise NotImplementedError

    def read_only(self) -> bool:
        raise NotImplementedError

    def region(self, offset: int, size: int) -> native.Region:
        return None, self.address() + offset, size, self.on_gpu


class Array:
    """A window, a span, a buffer, or a view of one."""

    def __init__(
        self,
        memory: Memory,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        offset: int = 0,
        pitch: int | None = None,
    ) -> None:
        self._memory = memory
        self._offset = offset
        self._pitch = pitch  # from one row to the next, where rows have gaps between them
        self.shape = shape
        self.dtype = dtype

    @property
    def on_gpu(self) -> bool:
        """On `host`, whether it is what stands in for GPU memory."""
        return self._memory.on_gpu

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        strides = c_strides(self.shape, self.dtype.itemsize)
        return (self._pitch, *strides[1:]) if self._pitch and self.shape[0] > 1 else strides

    @property
    def address(self) -> int:
        """A host address, or a device pointer if it is on the GPU."""
        self._memory.exposed |= self.on_gpu
        return self._memory.address() + self._offset

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        place = "gpu" if self.on_gpu else "host"
        return f"<gpustage.{type(self).__name__} {self.dtype}{list(self.shape)}, {place} memory>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("only a whole buffer with a name can be pickled: give it a name")

    def __getitem__(self, rows: int | slice) -> Array:
        """A view of one row, or of a range of rows."""
        pitch = self._pitch or math.prod(self.shape[1:]) * self.dtype.itemsize
        if not isinstance(rows, slice):
            first = range(len(self))[rows]
            return Array(self._memory, self.shape[1:], self.dtype, self._offset + first * pitch)
        chosen = range(len(self))[rows]
        if chosen.step != 1:
            raise ValueError("a view cannot skip rows: make a tensor of it first")
        shape = (len(chosen), *self.shape[1:])
        offset = self._offset + chosen.start * pitch
        return Array(self._memory, shape, self.dtype, offset, self._pitch)

    def view(self, dtype: Any, shape: int | Iterable[int] = -1) -> Array:
        """The same bytes as another dtype and shape. One length may be -1."""
        self._check_contiguous()
        item, lengths = as_dtype(dtype), as_shape(shape)
        if lengths.count(-1) == 1 and (known := -math.prod(lengths) * item.itemsize):
            lengths = tuple(self.nbytes // known if n == -1 else n for n in lengths)
        if min(lengths, default=0) < 0 or math.prod(lengths) * item.itemsize != self.nbytes:
            raise ValueError(f"{self.nbytes} bytes do not make {item} of shape {shape}")
        return Array(self._memory, lengths, item, self._offset)

    def to_numpy(self) -> NDArray[Any]:
        """A copy on the host, after all of this process's GPU work on it."""
        device, _owner = self._memory.live()
        if self._memory.exposed:
            native.synchronize(device.handle)
        if not self.on_gpu:
            return self.__array__().copy()
        self._check_contiguous()
        copy = np.empty(self.shape, self.dtype)
        if self.nbytes:
            source = self._memory.address() + self._offset
            native.copy_bytes(device.handle, copy.ctypes.data, source, self.nbytes)
        return copy

    def _check_contiguous(self) -> None:
        if self._pitch and len(self) > 1:
            raise ValueError("these slots have gaps between them: take one page at a time")

    def _on_cuda(self) -> bool:
        return not self._memory.live()[0].is_host and self.on_gpu

    def _interface(self, read_only: bool) -> dict[str, Any]:
        self._memory.precede(None)
        return {
            "version": 3,
            "data": (self.address, read_only),
            "shape": self.shape,
            "strides": self.strides if self._pitch else None,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
        }

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self._on_cuda():
            raise TypeError("NumPy cannot reach GPU memory: use to_numpy() for a copy")
        interface = self._interface(self._memory.read_only())
        loan: Any = SimpleNamespace(__array_interface__=interface, owner=self._memory.live()[1])
        return np.array(loan, dtype) if copy else np.asarray(loan, dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._on_cuda():
            raise AttributeError("this is host memory, which has no CUDA array interface")
        # Its consumers keep only this object, and PyTorch refuses one that says it is read-only.
        self._lent = self._memory.live()[1]
        return self._interface(False) | {"stream": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DL_CUDA, self._memory.live()[0].index) if self._on_cuda() else (DL_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device, size = self.__dlpack_device__(), self.dtype.itemsize
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError("gpustage lends its memory where it is, and makes no copy")
        code = DL_BFLOAT if self.dtype == BFLOAT16 else DL_TYPE_CODES.get(self.dtype.kind)
        if code is None or not self.dtype.isnative:
            raise BufferError(f"DLPack has no dtype {self.dtype.str}: use view()")
        if self._offset % size or (self._pitch or 0) % size:
            raise BufferError(f"this view is not aligned to items of {self.dtype}")
        if device[0] == DL_CPU:
            self._memory.precede(None)
        elif stream != NO_WORK:
            self._memory.precede(stream or DEFAULT_STREAM)
        return native.dlpack_export(
            self._memory.live()[1],
            self.address,
            device,
            code,
            8 * size,
            self.shape,
            tuple(stride // size for stride in self.strides),
            self._memory.read_only(),
            max_version is not None and max_version[0] >= 1,
        )
