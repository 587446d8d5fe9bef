"""Whose arrays a table gives. PyTorch and CuPy are imported only when they are needed."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any, NamedTuple

import numpy as np

from ._array import BFLOAT16
from ._device import DEFAULT_STREAM, Device
from ._operand import host_indices


class Indices(NamedTuple):
    """Contiguous int32 or int64."""

    array: Any
    address: int
    shape: tuple[int, ...]
    itemsize: int
    on_gpu: bool


class NumPy:
    def __init__(self, device: Device, dtype: np.dtype[Any]) -> None:
        self.dtype: Any = dtype

    def stream(self) -> int:
        """The current one."""
        return DEFAULT_STREAM

    def empty(self, shape: tuple[int, ...]) -> tuple[Any, int]:
        """Gives an array and its address."""
        array = np.empty(shape, self.dtype)
        return array, array.ctypes.data

    def indices(self, given: Any, copy: bool) -> Indices:
        array = host_indices(given)
        array = array.copy() if copy else array
        return Indices(array, array.ctypes.data, array.shape, array.itemsize, False)


class Torch(NumPy):
    def __init__(self, device: Device, dtype: np.dtype[Any]) -> None:
        self.torch = torch = importlib.import_module("torch")
        self.dtype = (
            torch.bfloat16 if dtype == BFLOAT16 else torch.from_numpy(np.empty(0, dtype)).dtype
        )
        self.index = None if device.is_host else device.index
        self.device = torch.device("cpu") if device.is_host else torch.device("cuda", self.index)
        if not device.is_host:
            torch.cuda.init()

    def stream(self) -> int:
        if self.index is None:
            return DEFAULT_STREAM
        # torch.cuda.current_stream() takes longer than a small gather does.
        return self.torch._C._cuda_getCurrentRawStream(self.index) or DEFAULT_STREAM

    def empty(self, shape: tuple[int, ...]) -> tuple[Any, int]:
        tensor = self.torch.empty(shape, dtype=self.dtype, device=self.device)
        return tensor, tensor.data_ptr()

    def indices(self, given: Any, copy: bool) -> Indices:
        torch = self.torch
        if not isinstance(given, torch.Tensor):
            return super().indices(given, copy)
        if given.dtype is not torch.int64 and given.dtype is not torch.int32:
            host_indices(given.new_zeros(1, device="cpu"))
            given = given.long()
        tensor = given.contiguous()
        tensor = tensor.clone() if copy else tensor
        return Indices(
            tensor, tensor.data_ptr(), tuple(tensor.shape), tensor.element_size(), tensor.is_cuda
        )


class CuPy(NumPy):
    def __init__(self, device: Device, dtype: np.dtype[Any]) -> None:
        super().__init__(device, dtype)
        self.cupy = importlib.import_module("cupy")
        self.index = device.index

    def stream(self) -> int:
        return self.cupy.cuda.get_current_stream(self.index).ptr or DEFAULT_STREAM

    def empty(self, shape: tuple[int, ...]) -> tuple[Any, int]:
        with self.cupy.cuda.Device(self.index):
            array = self.cupy.empty(shape, self.dtype)
        return array, array.data.ptr

    def indices(self, given: Any, copy: bool) -> Indices:
        if not isinstance(given, self.cupy.ndarray):
            return super().indices(given, copy)
        array = given.astype(host_indices(np.zeros(1, given.dtype)).dtype, order="C", copy=copy)
        return Indices(array, array.data.ptr, array.shape, array.itemsize, True)


def framework_for(indices: object, device: Device) -> type[NumPy]:
    """That of the indices. For others NumPy on `host`, and else whichever the program uses."""
    known = (("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy))
    for module, array, framework in known:
        if module in sys.modules and isinstance(indices, getattr(sys.modules[module], array)):
            return framework
    if hasattr(indices, "__cuda_array_interface__"):
        raise TypeError("a table takes GPU indices of PyTorch or CuPy: for others use gather()")
    if device.is_host:
        return NumPy
    for is_there in (sys.modules.get, importlib.util.find_spec):
        for module, _, framework in known:
            if is_there(module):
                return framework
    raise ImportError("table[indices] needs PyTorch or CuPy: without, gather() into a GPU buffer")
