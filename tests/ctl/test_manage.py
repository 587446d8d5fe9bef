"""feed, run and reader, and what all commands share."""

import json

import pytest
from harness import BUILD, eventually, run

COMMANDS = ["generate", "verify", "replay", "record", "dump", "feed add", "feed remove"]
COMMANDS += ["run start", "run stop", "reader list", "reader remove"]


@pytest.mark.once
@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    output = run(BUILD / "gpustagectl", *command.split(), "--help").stdout
    assert output.startswith(f"Usage: gpustagectl {command} ")


def test_exit_statuses_with_no_daemon(tmp_path):
    ctl = [BUILD / "gpustagectl", "-d", tmp_path]
    assert run(*ctl, "record", "f", check=False).returncode == 2
    assert run(*ctl, "record", "f", tmp_path / "out", check=False).returncode == 3
    assert list(tmp_path.iterdir()) == []


def test_feeds_come_and_go(feed):
    assert "already" in feed.refuses("feed add")
    feed.run("feed remove")
    assert "no feed" in feed.refuses("generate")
    assert "no feed" in feed.refuses("reader list")
    assert "pagsize" in feed.refuses("feed add", "pagsize=4K")
    assert "KEY=VALUE" in feed.refuses("feed add", "slots")
    assert "twice" in feed.refuses("feed add", "slots=1", "slots=2")
    assert "two pages" in feed.refuses("feed add", "ring-size=64K")
    feed.run("feed add", "page-size=8 KiB", "ring-size=1m", "slots=10")
    assert (feed["page_size"], feed["ring_pages"], feed["slots"]) == (8192, 128, 10)


def test_runs_start_and_stop(feed):
    assert "no open run" in feed.refuses("run stop")
    feed.run("run start", "A=1")
    assert feed["run_open"]
    feed.run("run stop")
    assert (feed["run_open"], feed["runs_started"]) == (False, 1)


def test_removing_a_reader_frees_the_ring(make_feed):
    feed = make_feed("readers=gone,here")
    verify = feed.attach("verify", "--reader", "here")
    feed.spawn("generate", "--bytes", "2M")
    eventually(lambda: feed["held_by"] == ["gone"] and feed["pages_published"] == 256)
    lines = feed.daemon.ctl("reader", "list").stdout.splitlines()
    assert " ".join(lines[1].split()) == "f gone 0 256 0 away, holds the ring"
    readers = json.loads(feed.run("reader list", "--json").stdout)
    assert [(each["name"], each["pid"]) for each in readers] == [
        ("gone", None),
        ("here", verify.pid),
    ]
    assert "no reader" in feed.refuses("reader remove", "other")
    feed.run("reader remove", "gone")
    assert verify.wait(60) == 0
