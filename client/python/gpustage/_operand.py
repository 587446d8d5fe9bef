"""Anyone's array, in a form that the extension module takes as one side of a transfer."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import _gpustage as native
import numpy as np

from ._dtype import BFLOAT16, item_of
from ._stream import ALL_WORK, NO_WORK, follow, torch_stream

if TYPE_CHECKING:
    from numpy.typing import NDArray

DL_GPUS = 2, 13  # CUDA's own memory, and its managed memory
INT64 = np.dtype("int64")
INDEX_DTYPES = INT64, np.dtype("int32")


def of_numpy(array: Any, device: native.Device, stream: int) -> native.Operand:
    item = item_of(array.dtype)
    # With fields, __array_struct__ loses the flags for contiguous and writeable.
    if array.dtype.names is not None:
        array = np.asarray(array).view(f"V{item.size}")
    return array.__array_struct__, item, False


def _of_tensor(tensor: Any, device: native.Device, stream: int) -> native.Operand:
    """Does what Tensor.__dlpack__() would, in a tenth of the time, and for pinned memory too."""
    if tensor.requires_grad or tensor.is_conj() or tensor.is_neg():
        raise BufferError(
            "this tensor is more than its memory: use detach(), resolve_conj() or resolve_neg()"
        )
    elsewhere = stream != ALL_WORK and stream != (current := torch_stream(device))
    if elsewhere and (tensor.is_cuda or tensor.is_pinned()):
        follow(device, stream, current)
    return sys.modules["torch"].to_dlpack(tensor), True


def _of_dlpack(array: Any, device: native.Device, stream: int) -> native.Operand:
    if array.__dlpack_device__()[0] not in DL_GPUS:
        return array.__dlpack__(), False
    # The array's library makes the stream that we name wait for its own current one.
    return array.__dlpack__(stream=stream or NO_WORK), True


def of_cuda_interface(array: Any, device: native.Device, stream: int) -> native.Operand:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("a masked array cannot be transferred")
    is_bfloat16 = interface.get("descr") == BFLOAT16.descr
    item = item_of(BFLOAT16 if is_bfloat16 else np.dtype(interface["typestr"]))
    theirs = interface.get("stream")
    if stream != ALL_WORK and theirs is not None and not device.is_host:
        follow(device, stream, theirs)
    plain = {key: value for key, value in interface.items() if key != "descr"}  # no fields
    # NumPy reads the description. Its array gets no name, since printing it would crash.
    loan: Any = SimpleNamespace(__array_interface__=plain, owner=array)
    return np.asarray(loan).__array_struct__, item, True


def _of_other(array: Any, device: native.Device, stream: int) -> native.Operand:
    if hasattr(array, "__dlpack__"):
        return _of_dlpack(array, device, stream)
    if hasattr(array, "__cuda_array_interface__"):
        return of_cuda_interface(array, device, stream)
    return of_numpy(np.asarray(memoryview(array)), device, stream)


@functools.lru_cache(256)
def _converter(kind: type) -> Callable[[Any, native.Device, int], native.Operand]:
    if issubclass(kind, np.ndarray):
        return of_numpy
    # A subclass may have a __dlpack__ of its own.
    if kind is getattr(sys.modules.get("torch"), "Tensor", None):
        return _of_tensor
    return getattr(kind, "_gpustage_operand", _of_other)


def operand(device: native.Device, array: Any, stream: int) -> native.Operand:
    """Also makes `stream`, if one is named, follow the current stream of the array's framework."""
    if isinstance(array, native.Array):
        return array
    return _converter(array.__class__)(array, device, stream)


def as_numpy(given: Any) -> NDArray[Any]:
    if type(given) is np.ndarray:
        return given
    # NumPy takes longer over a list of ints than the link does over their rows.
    if type(given) is list and (packed := native.pack_list(given)):
        return np.frombuffer(packed, INT64)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(given, torch.Tensor) and given.dtype is torch.bfloat16:
        return np.asarray(given.view(torch.int16)).view(BFLOAT16)
    return np.asarray(given)


def host_array(device: native.Device, given: Any) -> NDArray[Any]:
    """An array for the CPU to read, after the GPU work that may still write it."""
    array = as_numpy(given)
    if native.array_is_pinned(device, array.__array_struct__):
        native.synchronize(device)
    return array


def as_indices(array: NDArray[Any]) -> NDArray[Any]:
    """Any whole numbers, as the library takes them."""
    if array.dtype in INDEX_DTYPES:
        return np.asarray(array, order="C")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"indices are whole numbers, not {array.dtype}")
    return np.asarray(array, INT64, order="C")


def host_indices(device: native.Device, given: Any) -> NDArray[Any]:
    return as_indices(host_array(device, given))
