"""Feeds that flow and are checked while things break, by the programs of tests/service."""

import ctypes
import mmap
from pathlib import Path

from harness import BUILD, eventually, finish

PROGRAMS = BUILD / "tests" / "service"

# Pages that do not divide the ring, and few slots, so that everything wraps all the time.
SHAPE = "page-size = 5000\nring-size = 160000\n"
ROUTES = {
    "dma": "slots = 6\n",
    "gpu-dma": "slots = 6\nslot-memory = gpu\nroute = dma\n",
    "relay": "slots = 6\nslot-memory = gpu\nroute = relay\n",
    "kernel": "slots = 6\nroute = kernel\nsms = 2\n",
    "gpu-kernel": "slots = 6\nslot-memory = gpu\nroute = kernel\nsms = 2\n",
    "no-slots": "slots = 0\n",
    "lossy-dma": "slots = 6\nwhen-full = overwrite\n",
    "lossy-relay": "slots = 6\nslot-memory = gpu\nroute = relay\nwhen-full = overwrite\n",
}
POINTS = ["none", "call", "accepted", "claimed", "copying", "relayed", "landed", "published"]


def feeds(*names):
    """The config of one feed for each of these routes, and named after it."""
    return "".join(f"[feed {name}]\n{SHAPE}readers = checker\n{ROUTES[name]}" for name in names)


def words(*names):
    return [(name, ctypes.c_uint64) for name in names]


class Shared(ctypes.Structure):
    @classmethod
    def at(cls, path):
        with path.open("w+b") as file:
            file.truncate(ctypes.sizeof(cls))
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))


class Ledger(Shared):
    """See actor.c."""

    _fields_ = words("pages_sure", "pages_maybe", "lost_sure", "lost_maybe", "checked", "window")


class Plan(Shared):
    """See faults.c."""

    _fields_ = (*words("point", "countdown", "signal", "struck"), ("thread", ctypes.c_char * 16))

    def arm(self, point, countdown=1, number=0, thread=""):
        self.point = self.struck = 0
        self.countdown, self.signal, self.thread = countdown, number, thread.encode()
        self.point = POINTS.index(point)

    def disarm(self):
        """Tells whether the fault has struck."""
        self.point = 0
        return bool(self.struck)


def make_faulty(daemon):
    """Has a ManagedDaemon run the build with fault injection, and returns its Plan."""
    daemon.command[0] = PROGRAMS / "gpustaged_faulty"
    daemon.variables["FAULT_PLAN"] = str(daemon.base / "plan")
    return Plan.at(daemon.base / "plan")


class Actor:
    """A producer or a reader, whose successors go on with its ledger."""

    program = "actor"

    def __init__(self, daemon, role, feed):
        self.daemon, self.role, self.feed = daemon, role, feed
        self.path = daemon.base / f"{feed}.{role}"
        self.ledger = Ledger.at(self.path)
        self.start()

    def start(self):
        seed = len(self.daemon.children)
        command = (PROGRAMS / self.program, self.role, self.feed, seed, self.path)
        self.process = self.daemon.spawn(*command)

    def check(self):
        assert self.process.poll() is None, f"{self.role} {self.feed}: {self.failure()}"

    def failure(self):
        """Waits for it to fail, and gives its message."""
        _, errors = self.process.communicate(timeout=60)
        assert self.process.returncode == 1, errors
        return errors

    def kill(self):
        self.check()
        self.process.kill()
        self.process.communicate()

    def stop(self):
        def ended():
            # Again and again, since a signal just before a wait does not end that wait.
            self.process.terminate()
            return self.process.poll() is not None

        eventually(ended)
        finish(self.process)


class Hauler(Actor):
    """Copies to a named buffer and back without a pause, and checks the bytes."""

    program = "hauler"

    def __init__(self, daemon, buffer):
        super().__init__(daemon, "haul", buffer)

    def works(self):
        goal = self.ledger.pages_sure + 3
        eventually(lambda: self.check() or self.ledger.pages_sure >= goal)


def create_buffer(daemon, name, memory="gpu", contents=b""):
    requests = [{"op": "buffer.create", "name": name, "size": 256 * 1024, "memory": memory}]
    requests += [{"op": "buffer.write", "name": name, "data": contents.hex()}] * bool(contents)
    for request in requests:
        answer = daemon.request(request)
        assert "error" not in answer, answer


def read_buffer(daemon, name, size):
    answer = daemon.request({"op": "buffer.read", "name": name, "size": size})
    assert "error" not in answer, (answer, daemon.log.read_text()[-2000:])
    return bytes.fromhex(answer["data"])


class Stream:
    """A producer, and a reader that checks every byte, sequence number and run header."""

    def __init__(self, daemon, feed):
        self.daemon, self.feed = daemon, feed
        self.lossy = feed.startswith("lossy")
        self.reader = Actor(daemon, "read", feed)
        self.producer = Actor(daemon, "produce-lossy" if self.lossy else "produce", feed)

    def wait_until(self, condition):
        def checked():
            self.reader.check()
            self.producer.check()
            return condition()

        try:
            eventually(checked)
        except AssertionError as error:
            error.add_note(f"{self.feed}:\n{self.daemon.log.read_text()[-2000:]}")
            raise

    def flows(self):
        """Waits for more pages than the slots, the relay buffer and the ring can have held."""
        goal = self.reader.ledger.checked + 80
        self.wait_until(lambda: self.reader.ledger.checked >= goal)

    def settle(self):
        """Ends the stream, and accounts for every page. Returns the feed's status."""
        self.flows()
        self.producer.stop()
        sent, read = self.producer.ledger, self.reader.ledger

        def drained():
            self.reader.check()
            status = self.daemon.feed(self.feed)
            done = not status["pages_in_flight"] and read.pages_sure >= status["pages_published"]
            return done and status

        status = eventually(drained)
        self.reader.stop()
        assert read.pages_sure == status["pages_published"]
        assert sent.pages_sure <= status["pages_published"] <= sent.pages_maybe
        assert sent.lost_sure <= status["pages_lost"] <= sent.lost_maybe
        assert status["unknown_gaps"] == 0
        if not self.lossy:
            assert read.checked >= status["pages_published"]
            assert status["pages_lost"] == status["readers"][0]["pages_lost"] == 0
        return status


def start_streams(daemon, names):
    streams = [Stream(daemon, name) for name in names]
    for stream in streams:
        stream.flows()
    return streams


def spawn_crowd(daemon, feed, count=1, **options):
    """A process with `count` connections and readers. It prints "ready" once it has them."""
    return daemon.spawn(PROGRAMS / "actor", "crowd", feed, count, **options)


def holdings(daemon):
    """What the daemon would leak: its descriptors, shared mappings, threads and stored names."""
    process = Path(f"/proc/{daemon.process.pid}")
    return {
        "descriptors": len(list((process / "fd").iterdir())),
        "mappings": (process / "maps").read_text().count("memfd:gpustage"),
        "threads": len(list((process / "task").iterdir())),
        "stored": sorted(daemon.stored()),
    }


def await_holdings(daemon, expected):
    try:
        eventually(lambda: holdings(daemon) == expected)
    except AssertionError:
        assert holdings(daemon) == expected, (holdings(daemon), expected)
