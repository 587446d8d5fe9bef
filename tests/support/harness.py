"""Real processes for the tests: a private daemon, and gpustagectl aimed at it."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUSTAGE_BUILD", ROOT / "build")).resolve()
GPU = os.environ.get("GPUSTAGE_TEST_GPU", "host")
SAMPLES = Path(os.environ.get("GPUSTAGE_SAMPLES", ROOT.parent / "shared" / "samples"))
PATIENCE = 60

# For the programs that tests start, from whichever folder.
os.environ["GPUSTAGE_BUILD"] = str(BUILD)


def eventually(condition, patience=PATIENCE):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def run(*command, check=True, **options):
    """Runs a program to its end. Its output is text unless text=False."""
    options = {"capture_output": True, "text": True, "timeout": 5 * PATIENCE} | options
    result = subprocess.run([str(word) for word in command], check=False, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


def free_ports(count=1):
    """UDP ports that are free on loopback."""
    probes = [socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(count)]
    for probe in probes:
        probe.bind(("127.0.0.1", 0))
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


class Daemon:
    """A gpustaged in a directory of its own."""

    def __init__(self, config="", gpu=GPU):
        # Short, since a socket's path has little room.
        self._temporary = tempfile.TemporaryDirectory(prefix="gpustage-test-", dir="/tmp")
        self.base = Path(self._temporary.name)
        self.directory = self.base / "run"
        self.config = self.base / "gpustage.conf"
        self.config.write_text(config)
        self.log = self.base / "log"
        self.command = [BUILD / "gpustaged", "-c", self.config, "-g", gpu, "-d", self.directory]
        self.environment = os.environ | {"GPUSTAGE_RUNTIME_DIR": str(self.directory)}
        self.process = None
        self.children = []

    def start(self, **options):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stderr=log, **options)
        self.await_ready()

    def await_ready(self):
        def greets():
            assert self.process.poll() is None, self.log.read_text()
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(PATIENCE)
                try:
                    probe.connect(str(self.directory / "control"))
                    return probe.recv(8)
                except (FileNotFoundError, ConnectionError):
                    return None

        eventually(greets)

    def stop(self):
        """Fails unless the daemon exits cleanly, which under a sanitizer means with no finding."""
        process, self.process = self.process, None
        process.send_signal(signal.SIGCONT)
        process.terminate()
        assert process.wait(PATIENCE) == 0, self.log.read_text()

    def kill(self):
        process, self.process = self.process, None
        process.kill()
        process.wait()

    def close(self):
        for child in self.children:
            child.kill()
            child.__exit__(None, None, None)
        try:
            if self.process:
                self.stop()
        finally:
            self._temporary.cleanup()

    def ctl(self, *words, **options):
        return run(BUILD / "gpustagectl", *words, env=self.environment, **options)

    def spawn(self, *command, **options):
        """Starts a client program, which is killed when the test ends."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        child = subprocess.Popen(
            [str(word) for word in command], env=self.environment, **(pipes | options)
        )
        self.children.append(child)
        return child

    def spawn_ctl(self, *words, **options):
        return self.spawn(BUILD / "gpustagectl", *words, **options)

    def request(self, message):
        """Sends a dict or bytes through the real libnng, and returns the answer."""
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        answer = run(
            BUILD / "tests" / "nng_request", self.directory / "control", input=body, text=False
        )
        return json.loads(answer.stdout)

    def ask(self, op, **fields):
        """A request that must succeed. Write `from_` for a field that is a keyword."""
        answer = self.request({"op": op} | {key.rstrip("_"): fields[key] for key in fields})
        assert "error" not in answer, (answer, self.log.read_text()[-2000:])
        return answer

    def status(self):
        return self.request({"op": "status"})

    def remove_buffer(self, name):
        """Waits until status no longer lists it."""
        self.ask("buffer.remove", name=name)
        eventually(lambda: all(each["name"] != name for each in self.status()["buffers"]))

    def feed(self, name):
        return next(feed for feed in self.status()["feeds"] if feed["name"] == name)


def finish(child):
    """Waits for a spawned program to succeed, and returns its output."""
    output, errors = child.communicate(timeout=5 * PATIENCE)
    assert child.returncode == 0, errors
    return output
