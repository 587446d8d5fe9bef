"""dump."""

import os
import time

from harness import eventually

PAGE = 4096


def dumped(feed, *words):
    return feed.run("dump", "-", *words, text=False).stdout


def test_the_recent_past_and_ranges(make_feed, pattern, read_dada, tmp_path):
    feed = make_feed("when-full=overwrite")
    feed.run("generate", "--bytes", 1000 * PAGE)
    feed.settle()
    assert dumped(feed, "--last", "400K") == pattern(900 * PAGE, 100 * PAGE)
    assert dumped(feed, "--from", 800, "--to", 802) == pattern(800 * PAGE, 3 * PAGE)
    assert dumped(feed, "--from", 999) == pattern(999 * PAGE, PAGE)
    assert dumped(feed, "--to", 744) == pattern(744 * PAGE, PAGE)

    result = feed.run("dump", tmp_path / "all.dada", "--last", "1G")
    assert "pages 744 to 999" in result.stdout
    assert "no further than page 744" in result.stderr
    keys, payload = read_dada((tmp_path / "all.dada").read_bytes())
    assert (int(keys["OBS_OFFSET"]), payload) == (744 * PAGE, pattern(744 * PAGE, 256 * PAGE))


def test_by_time_with_a_file_for_each_run(feed, tmp_path):
    times = []
    for data in (b"a" * 5000, b"b" * 5000, b"c" * 5000):
        times.append(f"@{time.time():.6f}")
        feed.replay(data)
    assert dumped(feed, "--since", times[1], "--until", times[2]) == b"b" * 5000
    assert dumped(feed, "--until", times[1]) == b"a" * 5000
    feed.run("dump", tmp_path / "d", "--since", "1h")
    assert [path.read_bytes()[-1:] for path in sorted(tmp_path.iterdir())] == [b"a", b"b", b"c"]
    assert feed["pages_unread"] == 6


def test_a_range_may_begin_and_end_in_a_gap(feed):
    feed.script("page a 4096", "lose 3", "page b 4096", "lose 3", "page c 4096")
    assert dumped(feed, "--from", 2, "--to", 5) == bytes(2 * PAGE) + b"b" * PAGE + bytes(PAGE)
    assert dumped(feed, "--from", 4, "--to", 4) == b"b" * PAGE


def test_while_the_feed_runs(make_device_feed, pattern, read_dada):
    feed = make_device_feed("ring-size=64M")
    feed.spawn("generate", "--bytes", "1T", "--rate", "2M")
    eventually(lambda: feed["pages_published"] > 40)
    keys, payload = read_dada(dumped(feed, "--last", "128K", "--format", "dada"))
    assert payload == pattern(int(keys["OBS_OFFSET"]), 128 << 10)
    assert feed["run_open"]


def test_what_cannot_be_dumped_leaves_no_file(make_feed, tmp_path):
    feed = make_feed("when-full=overwrite")
    out = tmp_path / "out"
    assert "no pages" in feed.refuses("dump", out, "--last", "1M")
    feed.run("generate", "--bytes", "2M")
    feed.settle()
    assert "its ring goes from 256" in feed.refuses("dump", out, "--from", 3)
    assert "--to" in feed.refuses("dump", out, "--to", 9999)
    assert "--to" in feed.refuses("dump", out, "--to", 512)
    assert "no page in that range" in feed.refuses("dump", out, "--from", 400, "--to", 300)
    assert "no page in that range" in feed.refuses("dump", out, "--until", "1h")
    assert "--since" in feed.refuses("dump", out, "--since", "yesterday")
    assert "give either" in feed.refuses("dump", out)
    assert "give either" in feed.refuses("dump", out, "--last", "1M", "--from", 300)
    assert os.listdir(tmp_path) == []
