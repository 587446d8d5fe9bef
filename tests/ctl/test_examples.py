"""The example programs do what their comments say."""

import struct

import pytest
from harness import BUILD, finish

EXAMPLES = BUILD / "client" / "examples"
COUNTERS = struct.pack("<512000I", *range(512_000))


def test_the_producer(feed, read_dada):
    producer = feed.daemon.spawn(EXAMPLES / "producer", "f", 500)
    keys, payload = read_dada(feed.run("record", "-", "--format", "dada", text=False).stdout)
    finish(producer)
    assert (keys["SOURCE"], payload) == ("counter", COUNTERS)


@pytest.mark.gpu
@pytest.mark.once
def test_the_cuda_reader(make_device_feed):
    feed = make_device_feed()
    producer = feed.daemon.spawn(EXAMPLES / "producer", "f", 500)
    output = finish(feed.daemon.spawn(EXAMPLES / "reader", "f"))
    finish(producer)
    assert output == f"{len(COUNTERS)} bytes add up to {sum(COUNTERS)}\n"
