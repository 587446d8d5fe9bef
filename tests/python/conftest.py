"""The package as the build tree has it, and one daemon for all of these tests."""

import itertools
import os
import sys

import pytest
from harness import BUILD, ROOT, Daemon, run

FOLDERS = [str(ROOT / "client" / "python"), str(BUILD / "client" / "python")]
EXTENSION = BUILD / "client" / "python" / "_gpustage.abi3.so"
ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(filter(None, [*FOLDERS, os.environ.get("PYTHONPATH")])),
    "PATH": f"{BUILD}{os.pathsep}{os.environ['PATH']}",
}
numbers = itertools.count()


def can_load():
    """Python cannot load a sanitizer's build unless that sanitizer was preloaded."""
    if not EXTENSION.exists():
        return False
    needs_sanitizer = b"san_init" in EXTENSION.read_bytes()
    return not needs_sanitizer or "san.so" in os.environ.get("LD_PRELOAD", "")


if can_load():
    sys.path[:0] = FOLDERS
else:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="package")
def daemon():
    daemon = Daemon()
    daemon.environment |= ENVIRONMENT
    daemon.start()
    yield daemon
    daemon.close()


@pytest.fixture
def gs(daemon, monkeypatch):
    import gpustage

    monkeypatch.setenv("PATH", ENVIRONMENT["PATH"])
    with gpustage.connect(daemon.directory) as connection:
        yield connection


@pytest.fixture
def name():
    return f"name{next(numbers)}"


@pytest.fixture
def feed(gs, name):
    """feed(**settings) adds one, by default of 16 pages of 128 KiB, and gives its name."""

    def add(**settings):
        made = f"{name}-{next(numbers)}"
        gs.add_feed(made, **({"page_size": "128K", "ring_size": "2M"} | settings))
        return made

    return add


@pytest.fixture
def busy(gs):
    """busy(buffer) queues long work on the default stream, and pins the buffer before that."""
    source, to = (gs.buffer(128 << 20, memory="gpu") for _ in range(2))

    def queue(buffer):
        assert buffer.device_pointer
        for _ in range(4):
            gs.copy(to, source, stream=0)

    return queue


@pytest.fixture
def python(daemon):
    """python(*arguments) runs Python with the package, aimed at the daemon."""
    return lambda *words, **options: run(sys.executable, *words, env=daemon.environment, **options)
