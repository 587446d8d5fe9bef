"""Zero-copy tensors from the feeds, buffers and tables of gpustaged. See docs/python.md."""

from _gpustage import OverwrittenError
from _gpustage import version as __version__

from ._array import Array
from ._buffer import Buffer
from ._connection import Connection, connect
from ._daemon import Daemon, private_daemon
from ._feed import FeedInfo, PageFlag
from ._producer import Producer, Span
from ._reader import LossWarning, Reader, Run, Window
from ._table import Table
from ._transfer import Ticket

__all__ = [
    "Array",
    "Buffer",
    "Connection",
    "Daemon",
    "FeedInfo",
    "LossWarning",
    "OverwrittenError",
    "PageFlag",
    "Producer",
    "Reader",
    "Run",
    "Span",
    "Table",
    "Ticket",
    "Window",
    "__version__",
    "connect",
    "private_daemon",
]
