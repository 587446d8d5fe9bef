"""`record` on a disk that fills up keeps what it has written, and leaves the rest in the ring."""

import random

import pytest
from harness import BUILD, finish, run

PAGE = 65536

# On a small disk that only this shell sees. What got there is copied out afterwards.
RECORD = """
mount -t tmpfs -o size=1000k small "$1/small" || exit 99
"$0" record f "$1/small/first.raw" --reader archive
status=$?
cp "$1"/small/* "$1"
exit $status
"""


def test_nothing_is_lost_when_the_disk_fills(start_daemon, tmp_path):
    private = ("unshare", "--map-root-user", "--mount")
    if run(*private, "mount", "-t", "tmpfs", "small", tmp_path, check=False).returncode != 0:
        pytest.skip("cannot mount a small disk here")
    daemon = start_daemon("[feed f]\nring-size = 512K\nreaders = archive\n", gpu="host")
    data = random.Random(1).randbytes(60 * PAGE + 123)
    (tmp_path / "input").write_bytes(data)
    (tmp_path / "small").mkdir()

    replay = daemon.spawn_ctl("replay", "f", tmp_path / "input")
    command = (*private, "sh", "-c", RECORD, BUILD / "gpustagectl", tmp_path)
    failed = run(*command, env=daemon.environment, check=False)
    assert failed.returncode == 1
    assert "No space left" in failed.stderr

    daemon.ctl("record", "f", tmp_path / "second.raw", "--reader", "archive", "--runs", 1)
    finish(replay)
    first, second = ((tmp_path / name).read_bytes() for name in ("first.raw", "second.raw"))
    # The window that did not fit was not released, so the second recording begins with all of it.
    resumed = len(data) - len(second)
    assert resumed % PAGE == 0
    assert 0 <= len(first) - resumed <= 4 * PAGE
    assert (first, second) == (data[: len(first)], data[resumed:])
    assert daemon.feed("f")["readers"][0]["pages_lost"] == 0
