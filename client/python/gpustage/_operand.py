"""Anyone's array, as one side of a transfer."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import _gpustage as native
import numpy as np

from ._array import (
    DL_BFLOAT,
    DL_CPU,
    DL_CUDA,
    DL_CUDA_HOST,
    DL_CUDA_MANAGED,
    DL_TYPE_CODES,
    Array,
    Memory,
    c_strides,
    dtype_text,
)
from ._device import ALL_WORK, NO_WORK, Device

NO_REGION: native.Region = (None, 0, 0, False)
KINDS = {code: kind for kind, code in DL_TYPE_CODES.items()}


class Operand(NamedTuple):
    region: native.Region
    shape: tuple[int, ...]
    typestr: str  # as NumPy writes it, or a name for what NumPy lacks
    itemsize: int
    owner: object  # keeps the memory
    read_only: bool = False
    memory: Memory | None = None  # if it is the daemon's
    pinned: bool = False

    @property
    def nbytes(self) -> int:
        return self.region[2]

    @property
    def is_pointer_to_gpu(self) -> bool:
        return self.region[0] is None and self.region[3]

    @property
    def may_be_in_use(self) -> bool:
        """Whether GPU work of this process may touch it."""
        return self.memory.exposed if self.memory else self.region[3] or self.pinned


def _check_contiguous(shape: tuple[int, ...], strides: Any, itemsize: int) -> None:
    if strides is None or 0 in shape:
        return
    for length, stride, wanted in zip(shape, strides, c_strides(shape, itemsize), strict=True):
        if length > 1 and stride != wanted:
            raise ValueError("a transfer needs arrays that are contiguous, in C order")


def _of_array(array: Array, stream: int) -> Operand:
    array._check_contiguous()
    memory, size = array._memory, array.nbytes
    if stream != ALL_WORK:
        memory.precede(stream)
    return Operand(
        # To the library, a size of 0 in a buffer is all the rest of it.
        memory.region(array._offset, size) if size else NO_REGION,
        array.shape,
        dtype_text(array.dtype),
        array.dtype.itemsize,
        memory.live()[1],
        memory.read_only(),
        memory,
    )


def _of_interface(owner: object, interface: dict[str, Any], on_gpu: bool) -> Operand:
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if dtype.hasobject:
        raise TypeError("an array of Python objects cannot be transferred")
    _check_contiguous(shape, interface.get("strides"), dtype.itemsize)
    address, read_only = interface["data"]
    region = (None, address, math.prod(shape) * dtype.itemsize, on_gpu)
    return Operand(region, shape, dtype.str, dtype.itemsize, owner, read_only)


def _of_dlpack(array: Any, stream: int) -> Operand:
    place = array.__dlpack_device__()[0]
    on_gpu = place in (DL_CUDA, DL_CUDA_MANAGED)
    if not on_gpu and place not in (DL_CPU, DL_CUDA_HOST):
        raise TypeError(f"DLPack's device type {place} is neither the host nor a CUDA GPU")
    # The array's library makes the stream that we name wait for its own current one.
    capsule = array.__dlpack__(stream=stream or NO_WORK) if on_gpu else array.__dlpack__()
    address, code, bits, shape, strides = native.dlpack_describe(capsule)
    if bits % 8:
        raise TypeError(f"items of {bits} bits cannot be transferred")
    _check_contiguous(shape, strides, 1)
    size = bits // 8
    typestr = np.dtype(f"{KINDS[code]}{size}").str if code in KINDS else f"DLPack's type {code}"
    typestr = "bfloat16" if code == DL_BFLOAT else typestr
    region = (None, address, math.prod(shape) * size, on_gpu)
    return Operand(region, shape, typestr, size, capsule, pinned=place == DL_CUDA_HOST)


def _of_cuda_interface(device: Device, array: Any, stream: int) -> Operand:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("a masked array cannot be transferred")
    if stream != ALL_WORK and (theirs := interface.get("stream")) not in (None, stream):
        native.follow(device.handle, stream, native.mark(device.handle, theirs))
    return _of_interface(array, interface, True)


def operand(device: Device, array: Any, stream: int) -> Operand:
    """Describes an array, and makes `stream`, if one is named, wait for the work that writes it."""
    if isinstance(array, Array):
        found = _of_array(array, stream)
    elif isinstance(array, np.ndarray):
        found = _of_interface(array, array.__array_interface__, False)
        found = found._replace(typestr=dtype_text(array.dtype))
    elif hasattr(array, "__dlpack__"):
        found = _of_dlpack(array, stream)
    elif hasattr(array, "__cuda_array_interface__"):
        found = _of_cuda_interface(device, array, stream)
    else:
        return operand(device, np.asarray(memoryview(array)), stream)
    if device.is_host and found.region[3] and not found.memory:
        raise ValueError("gpustaged runs on `host`, and cannot reach an array on a GPU")
    return found


def host_indices(indices: Any) -> Any:
    """Any whole numbers on the host, as the library takes them."""
    array = np.asarray(indices)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"indices are whole numbers, not {array.dtype}")
    return np.asarray(array, np.int32 if array.dtype == np.int32 else np.int64, order="C")
