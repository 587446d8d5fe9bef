"""A private daemon, for a notebook or a test."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import weakref
from concurrent.futures import Future
from pathlib import Path

from ._connection import Connection

# Becomes the daemon, which gets SIGTERM (15) when the thread that started it ends (1).
LAUNCHER = """
import ctypes, os, sys
ctypes.CDLL(None).prctl(1, 15)
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""


def _find_program() -> str:
    """The wheel's own comes first, since its environment may not be on PATH."""
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    package = Path(__file__).parent.parent
    folders = [
        sysconfig.get_path("scripts", scheme)
        for scheme in schemes
        if Path(sysconfig.get_path("platlib", scheme)) == package
    ]
    program = shutil.which("gpustaged", path=os.pathsep.join(folders + os.get_exec_path()))
    if program is None:
        raise FileNotFoundError("gpustaged is not on PATH")
    return program


def _keep(command: list[str], log: Path, started: Future[subprocess.Popen[bytes]]) -> None:
    """A thread that outlives the daemon, whichever thread asked for it."""
    try:
        with log.open("wb") as output:
            # In a session of its own, Ctrl-C does not reach it.
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", LAUNCHER, str(os.getpid()), *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
    except (OSError, ValueError) as error:
        started.set_exception(error)
        return
    started.set_result(process)
    process.wait()


def _stop(process: subprocess.Popen[bytes], base: Path, parent: int) -> None:
    if os.getpid() == parent:
        process.terminate()
        process.wait()
        shutil.rmtree(base, ignore_errors=True)


class Daemon:
    """It stops with stop(), at the end of a `with` block, or when this process ends."""

    def __init__(self, config: str = "", gpu: int | str | None = None) -> None:
        command = [_find_program()]
        # Short, since a socket's path has little room.
        self._base = Path(tempfile.mkdtemp(prefix="gpustage-", dir="/tmp"))
        self.runtime_dir = str(self._base / "run")
        (self._base / "gpustage.conf").write_text(config, encoding="utf-8")
        command += ["--config", str(self._base / "gpustage.conf")]
        command += ["--runtime-dir", self.runtime_dir]
        command += [] if gpu is None else ["--gpu", str(gpu)]

        started: Future[subprocess.Popen[bytes]] = Future()
        arguments = (command, self._base / "log", started)
        threading.Thread(target=_keep, args=arguments, name="gpustaged", daemon=True).start()
        self._process = started.result()
        self.pid = self._process.pid
        # Tied to the process and not to this object, which `private_daemon().connect()` drops.
        self._finalizer = weakref.finalize(Daemon, _stop, self._process, self._base, os.getpid())
        try:
            self._await_ready()
        except BaseException:
            self.stop()
            raise

    def _await_ready(self) -> None:
        """Without the library, which would be of no more use to children forked afterwards."""
        while self._process.returncode is None:
            with socket.socket(socket.AF_UNIX) as probe:
                try:
                    probe.connect(os.path.join(self.runtime_dir, "control"))
                    if probe.recv(8):
                        return
                except (FileNotFoundError, ConnectionError):
                    pass
            time.sleep(0.01)
        raise RuntimeError(f"gpustaged did not start: {self.log().strip()}")

    def log(self) -> str:
        return (self._base / "log").read_text(encoding="utf-8", errors="replace")

    def connect(self) -> Connection:
        return Connection(self.runtime_dir)

    def stop(self) -> None:
        self._finalizer()

    def __enter__(self) -> Daemon:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def private_daemon(config: str = "", *, gpu: int | str | None = None) -> Daemon:
    """Starts a daemon with the text of a config. `gpu` is an index, a UUID or "host"."""
    return Daemon(config, gpu)
