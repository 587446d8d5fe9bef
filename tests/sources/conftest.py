import functools
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent))
from pages import free_ports


@pytest.fixture
def start_daemon(start_daemon):
    """Sources end at the slots, so only the tests that pass `gpu=GPU` need the time of a GPU."""
    return functools.partial(start_daemon, gpu="host")


@pytest.fixture
def port():
    return free_ports()[0]
