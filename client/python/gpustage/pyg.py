"""A FeatureStore for PyTorch Geometric, whose tensors are tables."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
import torch
from torch_geometric import data as pyg

from ._connection import Connection
from ._table import Table


class FeatureStore(pyg.FeatureStore):  # type: ignore[misc]
    """
    Gives rows on the GPU. It takes the attributes of the nodes of `data`, a Data or a HeteroData.
    Processes that give the same `name` share one copy of each.
    """

    def __init__(
        self,
        connection: Connection,
        data: Any = None,
        *,
        name: str | None = None,
        sms: int | None = None,
    ) -> None:
        super().__init__()
        self._connection: Connection | None = connection
        self._name = name
        self._sms = sms
        self.tables: dict[tuple[str | None, str], Table] = {}  # by node type and attribute
        for store in [] if data is None else data.node_stores:
            for attribute in store.node_attrs():
                if isinstance(store[attribute], torch.Tensor | np.ndarray):
                    self[store._key, attribute, None] = store[attribute]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_connection": None}

    def _buffer_name(self, attr: Any) -> str | None:
        """A node type may be any text, and a buffer's name may not."""
        if self._name is None:
            return None
        key = repr((attr.group_name, attr.attr_name)).encode()
        return f"{self._name}.{hashlib.sha256(key).hexdigest()[:12]}"

    def _put_tensor(self, tensor: Any, attr: Any) -> bool:
        if attr.index is not None:
            raise ValueError("a table is stored whole and then frozen: give index=None")
        if not isinstance(tensor, Table):
            if self._connection is None:
                raise ValueError("a store that was unpickled takes only tables")
            array = tensor.detach().cpu() if isinstance(tensor, torch.Tensor) else tensor
            tensor = self._connection.table(array, name=self._buffer_name(attr), sms=self._sms)
        self.tables[attr.group_name, attr.attr_name] = tensor
        return True

    def _get_tensor(self, attr: Any) -> Any:
        table = self.tables.get((attr.group_name, attr.attr_name))
        if table is None:
            raise KeyError(f"there is no attribute {attr.attr_name} of nodes {attr.group_name}")
        index = slice(None) if attr.index is None else attr.index
        if isinstance(index, slice):
            index = torch.arange(*index.indices(len(table)))
        return table[torch.as_tensor(index)]

    def update_tensor(self, tensor: Any, *args: Any, **kwargs: Any) -> bool:
        """Unlike the inherited one, it keeps the old table if the new one is refused."""
        return bool(self.put_tensor(tensor, *args, **kwargs))

    def _remove_tensor(self, attr: Any) -> bool:
        return self.tables.pop((attr.group_name, attr.attr_name), None) is not None

    def _get_tensor_size(self, attr: Any) -> tuple[int, ...] | None:
        table = self.tables.get((attr.group_name, attr.attr_name))
        if table is None:
            return None
        # An array of the table's shape that takes no memory.
        stand_in = torch.empty(table.shape, device="meta")
        return tuple(stand_in.shape if attr.index is None else stand_in[attr.index].shape)

    def get_all_tensor_attrs(self) -> list[Any]:
        return [pyg.TensorAttr(group, attribute) for group, attribute in self.tables]
