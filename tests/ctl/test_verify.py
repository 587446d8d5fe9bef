"""generate and verify."""

import os
import pty
import re
import select
import signal
import time

import pytest
from harness import PATIENCE, eventually, finish


def test_every_byte_arrives_by_every_route(make_device_feed, layout):
    feed = make_device_feed(layout)
    generate = feed.spawn("generate", "--bytes", 3_000_003, "--seed", 77)
    assert "3000003 bytes, 0 wrong, 0 pages lost" in feed.run("verify").stdout
    finish(generate)
    if route := re.search(r"route=(\w+)", layout):
        assert feed["pages_by_route"][route[1]] > 0


@pytest.mark.gpu
@pytest.mark.parametrize("slots", ["slots=0", "slots=1024 slot-memory=gpu"])
def test_a_hundred_gibibytes(make_device_feed, slots):
    feed = make_device_feed(f"page-size=64K ring-size=1G {slots}")
    generate = feed.spawn("generate", "--bytes", "100G")
    assert f"{100 << 30} bytes, 0 wrong, 0 pages lost" in feed.run("verify").stdout
    finish(generate)


def test_wrong_bytes_are_counted_and_located(make_device_feed, pattern):
    feed = make_device_feed()
    data = bytearray(pattern(0, 300_001))
    for at in (5000, 5001, 300_000):
        data[at] ^= 0x10
    feed.replay(bytes(data))
    assert "3 bytes are wrong, the first at byte 5000 " in feed.refuses("verify")


def test_the_seed_can_be_given_for_a_replay(feed, pattern):
    for _ in range(2):
        feed.replay(pattern(0, 9999, seed=5))
    assert "try --seed" in feed.refuses("verify")
    assert "9999 bytes, 0 wrong" in feed.run("verify", "--seed", 5).stdout


def test_an_empty_run(feed):
    feed.run("generate", "--bytes", 0)
    assert ": 0 bytes, 0 wrong" in feed.run("verify").stdout


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_producer_that_is_killed_aborts_its_run(feed, number):
    generate = feed.spawn("generate")
    eventually(lambda: feed["ring_held"])
    generate.send_signal(number)
    assert generate.wait(PATIENCE) != 0
    assert "aborted" in feed.refuses("verify")


def test_a_stopped_producer_or_reader_loses_nothing(feed):
    generate = feed.spawn("generate", "--bytes", "8M")
    eventually(lambda: feed["ring_held"])
    generate.send_signal(signal.SIGSTOP)
    verify = feed.attach("verify", "--reader", "slow")
    eventually(lambda: feed["pages_unread"] == 0)
    verify.send_signal(signal.SIGSTOP)
    generate.send_signal(signal.SIGCONT)
    eventually(lambda: feed["held_by"] == ["slow"])
    verify.send_signal(signal.SIGCONT)
    assert f"{8 << 20} bytes, 0 wrong, 0 pages lost" in finish(verify)
    finish(generate)


def test_a_killed_reader_resumes_under_its_name(make_device_feed):
    feed = make_device_feed("readers=a,b")
    generate = feed.spawn("generate", "--bytes", "4M")
    first = feed.attach("verify", "--reader", "a")
    eventually(lambda: feed["readers"][0]["sequence"] == 256)
    first.kill()
    first.wait()
    other = feed.spawn("verify", "--reader", "b")
    output = feed.run("verify", "--reader", "a").stdout
    assert f"{3 << 20} bytes, 0 wrong" in output
    assert f"came in at byte {1 << 20} " in output
    assert f"{4 << 20} bytes, 0 wrong" in finish(other)
    finish(generate)


@pytest.mark.parametrize("slots", [10, 0])
def test_a_paced_producer_drops_pages_and_does_not_wait(make_feed, slots):
    feed = make_feed(f"slots={slots} when-full=wait")
    output = feed.run("generate", "--bytes", "4M", "--rate", "50M/s").stdout
    dropped = int(re.search(r"dropped (\d+) of 1024 pages", output)[1])
    assert dropped >= 1024 - 256 - slots
    result = feed.run("verify", check=False)
    assert result.returncode == 1
    assert f"{(1024 - dropped) * 4096} bytes, 0 wrong, {dropped} pages lost" in result.stdout
    assert f"{dropped} pages were lost before they reached the ring" in result.stderr
    assert feed["pages_lost"] == dropped


def test_lost_pages_do_not_shift_the_pattern(make_feed):
    feed = make_feed("slots=4 when-full=wait ring-size=64K")
    generate = feed.spawn("generate", "--bytes", "1T", "--rate", "20M")
    eventually(lambda: feed["pages_lost"])
    verify = feed.attach("verify")
    eventually(lambda: feed["pages_published"] > 100)
    generate.terminate()
    output, errors = verify.communicate(timeout=PATIENCE)
    assert " 0 wrong" in output
    assert "lost before they reached the ring" in errors


def test_a_rate_is_not_exceeded(make_feed):
    feed = make_feed("slots=256 readers=a")
    start = time.monotonic()
    assert "dropped 0 of" in feed.run("generate", "--bytes", "512K", "--rate", "1M").stdout
    assert time.monotonic() - start >= 0.5
    assert "0 wrong, 0 pages lost" in feed.run("verify", "--reader", "a").stdout


def test_a_reader_that_was_lapped_says_so(make_feed):
    feed = make_feed("when-full=overwrite readers=a")
    feed.run("generate", "--bytes", "3M")
    feed.settle()
    assert "512 pages were lost: they were overwritten" in feed.refuses("verify", "--reader", "a")


def test_a_run_that_was_overwritten_whole_is_a_loss(make_feed):
    feed = make_feed("when-full=overwrite readers=a")
    feed.run("generate", "--bytes", "64K")
    feed.run("generate", "--bytes", "2M")
    feed.settle()
    assert "272 pages were lost" in feed.refuses("verify", "--reader", "a")


def test_an_interrupted_check_does_not_pass(feed):
    verify = feed.attach("verify")
    verify.send_signal(signal.SIGINT)
    assert "interrupted before the run ended" in feed.failure(verify)


def test_progress_shows_on_a_terminal(feed):
    screen, terminal = pty.openpty()
    feed.spawn("generate", "--bytes", "64M", stderr=terminal)
    shown = b""
    while not re.search(rb"\rgenerate: \S+ of 64M \(\d%\), waiting", shown):
        assert select.select([screen], [], [], PATIENCE)[0], shown
        shown += os.read(screen, 4096)
    assert "is a terminal" in feed.refuses(
        "record", "-", stdout=terminal, stderr=-1, capture_output=False
    )
    os.close(screen)
    os.close(terminal)


def test_bad_options_are_named(feed):
    assert "--bytes" in feed.refuses("generate", "--bytes", "lots")
    assert "--rate" in feed.refuses("generate", "--rate", "0")
    assert "bytes a second" in feed.refuses("generate", "--rate", "10Gb/s")
    assert "--seed" in feed.refuses("verify", "--seed", "-1")
    assert feed["runs_started"] == 0
