"""Buffers, handles and queues outlive the daemon, and what was in flight fails clearly."""

import signal

import pytest
from harness import BUILD, eventually, finish
from manager import ManagedDaemon


@pytest.fixture
def daemon():
    daemon = ManagedDaemon()
    daemon.start()
    yield daemon
    daemon.close()


def start_survivor(daemon):
    survivor = daemon.spawn(BUILD / "tests/transfer/survivor")
    assert "ready\n" in iter(survivor.stdout.readline, ""), survivor.stderr.read()
    return survivor


def names(daemon):
    return sorted(buffer["name"] or "" for buffer in daemon.status()["buffers"])


def assert_removal_leaves_nothing(daemon, *expected):
    eventually(lambda: names(daemon) == list(expected))
    for name in expected:
        assert daemon.request({"op": "buffer.read", "name": name})["data"] == b"row0row1".hex()
        assert daemon.request({"op": "buffer.write", "name": name, "data": "00"})["code"] == "EROFS"
        daemon.ctl("buffer", "remove", name)
    eventually(lambda: list(daemon.stored()) == ["board"])
    assert daemon.status()["problems"] == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_client_goes_on(daemon, number):
    survivor = start_survivor(daemon)
    daemon.restart(number)
    finish(survivor)
    daemon.restart(number)
    assert_removal_leaves_nothing(daemon, "table", "unfinished")


def test_a_client_that_died_meanwhile_leaves_only_what_it_froze(daemon):
    survivor = start_survivor(daemon)
    daemon.kill()
    survivor.kill()
    survivor.wait()
    daemon.start()
    (table,) = [buffer for buffer in daemon.status()["buffers"] if buffer["name"] == "table"]
    assert (table["dtype"], table["shape"], table["hot_rows"]) == ("|u1", [2, 4], 1)
    assert_removal_leaves_nothing(daemon, "table")
