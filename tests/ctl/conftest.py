import random
import struct

import pytest
from harness import BUILD, PATIENCE, Daemon, eventually, run


class Feed:
    """A daemon's one feed, called f, and the commands on it."""

    def __init__(self, daemon):
        self.daemon = daemon

    def __getitem__(self, field):
        return self.daemon.feed("f")[field]

    def run(self, command, *words, **options):
        return self.daemon.ctl(*command.split(), "f", *words, **options)

    def spawn(self, command, *words, **options):
        return self.daemon.spawn_ctl(command, "f", *words, **options)

    def attach(self, command, *words, **options):
        """Spawns a reader, and waits until it has its place."""
        child = self.spawn(command, *words, **options)
        eventually(lambda: any(reader["pid"] == child.pid for reader in self["readers"]))
        return child

    def refuses(self, command, *words, **options):
        """Returns the one line with which a command fails."""
        result = self.run(command, *words, check=False, **options)
        assert result.returncode == 1
        assert len(result.stderr.splitlines()) == 1, result.stderr
        return result.stderr

    def script(self, *steps):
        run(BUILD / "tests/ctl/scripted_producer", "f", *steps, env=self.daemon.environment)
        self.settle()

    def settle(self):
        eventually(lambda: self["pages_in_flight"] == 0)

    def replay(self, data, *words):
        self.run("replay", "-", *words, input=data, text=False)
        self.settle()

    @staticmethod
    def failure(child):
        """Waits for a spawned command to fail, and returns what it said."""
        errors = child.communicate(timeout=PATIENCE)[1]
        assert child.returncode == 1, errors
        return errors


def feed_keys(settings):
    keys = {"page-size": "4K", "ring-size": "1M"}
    return keys | dict(word.split("=") for word in settings.split())


@pytest.fixture
def make_feed(start_daemon):
    """A feed on `host`, for what is the same on every device: starting CUDA is slow."""

    def make(settings=""):
        lines = "".join(f"{key} = {value}\n" for key, value in feed_keys(settings).items())
        return Feed(start_daemon(f"[feed f]\n{lines}", gpu="host"))

    return make


@pytest.fixture(scope="session")
def device_daemon():
    daemon = Daemon()
    daemon.start()
    yield daemon
    daemon.close()


@pytest.fixture
def make_device_feed(device_daemon):
    """A feed on the device under test, in a daemon that the tests share."""
    feed = Feed(device_daemon)

    def make(settings=""):
        feed.run("feed add", *(f"{key}={value}" for key, value in feed_keys(settings).items()))
        return feed

    yield make
    while device_daemon.children:
        with device_daemon.children.pop() as child:
            child.kill()
    feed.run("feed remove", check=False)


@pytest.fixture
def feed(make_feed):
    return make_feed()


@pytest.fixture(
    params=[
        "slots=10 route=dma",
        "slots=10 route=kernel",
        "slots=10 slot-memory=gpu route=dma",
        "slots=10 slot-memory=gpu route=relay",
        "slots=10 slot-memory=gpu route=kernel",
        "slots=0",
        "slots=66 page-size=1000K slot-stride=1M slot-memory=gpu ring-size=4M",
        "slots=1 page-size=1001",
        "slots=7 page-size=5001 slot-stride=8K slot-offset=36",
        "slots=7 page-size=5001 slot-stride=8K slot-offset=36 slot-memory=gpu",
        "slots=0 page-size=5001",
    ]
)
def layout(request):
    """Settings for every route, and for awkward pages."""
    return request.param


@pytest.fixture
def noise():
    return random.Random(1).randbytes


@pytest.fixture
def pattern():
    """pattern(offset, size) gives generate's bytes by the formula in the manual."""

    def make(offset, size, seed=1):
        counters = (
            ((index + 1) * 0x9E3779B97F4A7C15 + seed * 0xD1342543DE82EF95) % 2**64
            for index in range(offset // 8, (offset + size) // 8 + 1)
        )
        words = b"".join(struct.pack("<Q", counter ^ counter >> 29) for counter in counters)
        return words[offset % 8 :][:size]

    return make


@pytest.fixture
def read_dada():
    """read_dada(bytes) gives the header's keys and the payload."""

    def read(data):
        lines = (line.split("#")[0].strip() for line in data.split(b"\0")[0].decode().splitlines())
        keys = dict([*line.split(None, 1), ""][:2] for line in lines if line)
        return keys, data[int(keys["HDR_SIZE"]) :]

    return read
