"""source = device, with FIFOs and with pseudo-terminals for character devices."""

import os
import random
import tty
from pathlib import Path

from harness import eventually
from pages import GAP_UNKNOWN, SHORT, Reader, await_figures, feed_config, joined

DATA = random.Random(1).randbytes(300_500)


def device_config(path, **keys):
    return feed_config("device", path=path, page_size=1000, **keys)


def plug_in(path):
    """Makes `path` a new character device, and returns the file that feeds it."""
    master, slave = os.openpty()
    tty.setraw(slave)
    path.unlink(missing_ok=True)
    path.symlink_to(os.ttyname(slave))
    os.close(slave)
    return os.fdopen(master, "wb", buffering=0)


def test_each_writer_of_a_fifo_makes_a_run(start_daemon, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    daemon = start_daemon(
        device_config(tmp_path / "fifo", when_full="wait", ring_size=8000, slots=2)
    )
    reader = Reader(daemon)
    for data in (DATA, DATA[:1], DATA[500:3500]):
        with (tmp_path / "fifo").open("wb", buffering=0) as fifo:
            for at in range(0, len(data), 777):
                fifo.write(data[at : at + 777])
        pages = reader.run()
        assert joined(pages) == data
        assert [page.flags for page in pages] == [0] * (len(data) // 1000) + [SHORT] * (
            len(data) % 1000 > 0
        )
    await_figures(daemon, runs_started=3, pages_lost=0, source_errors=0, source_error=None)


def test_a_fifo_that_is_made_anew_is_found(start_daemon, tmp_path):
    path = tmp_path / "fifo"
    os.mkfifo(path)
    daemon = start_daemon(device_config(path))
    await_figures(daemon, device_open=True)
    path.unlink()
    os.mkfifo(path)
    daemon.spawn("sh", "-c", 'printf data > "$0"', path)
    assert joined(Reader(daemon).run()) == b"data"


def test_it_waits_for_a_device_and_reopens_it_after_an_error(start_daemon, tmp_path):
    path = tmp_path / "card"
    daemon = start_daemon(device_config(path))
    await_figures(daemon, source_error=f"cannot open {path}: No such file or directory")
    reader = Reader(daemon)
    for flags in (0, GAP_UNKNOWN):
        with plug_in(path) as card:
            await_figures(daemon, device_open=True, has_producer=True, source_error=None)
            card.write(DATA[:2000])
            pages = reader.pages(2)
            assert (joined(pages), pages[0].flags) == (DATA[:2000], flags)
            # A read that is under way fails. A later one would only find the end.
            eventually(lambda: blocked_in_read(daemon))
            path.unlink()
        assert reader.run("aborted") == []
    await_figures(daemon, source_errors=2, runs_aborted=2, device_open=False)


def blocked_in_read(daemon):
    tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    thread = next(task for task in tasks if (task / "comm").read_text() == "device\n")
    return "(sleeping)" in (thread / "status").read_text()


def test_it_stops_inside_a_blocked_read(start_daemon, tmp_path):
    with plug_in(tmp_path / "card"):
        daemon = start_daemon(device_config(tmp_path / "card"))
        await_figures(daemon, has_producer=True)
        eventually(lambda: blocked_in_read(daemon))
        daemon.stop()


def test_it_stops_while_the_ring_is_held(start_daemon):
    daemon = start_daemon(device_config("/dev/zero", when_full="wait", ring_size=8000, slots=2))
    await_figures(daemon, pages_published=8, pages_in_flight=2, pages_lost=0, held_by=["r"])
    daemon.stop()


def test_a_replay_stands_in_while_the_device_is_silent(start_daemon, tmp_path):
    (tmp_path / "file").write_bytes(DATA[:2500])
    with plug_in(tmp_path / "card") as card:
        daemon = start_daemon(device_config(tmp_path / "card"))
        await_figures(daemon, has_producer=True)
        reader = Reader(daemon)
        daemon.ctl("replay", "f", tmp_path / "file")
        assert joined(reader.run()) == DATA[:2500]
        card.write(DATA[-1000:])
        assert reader.next().data == DATA[-1000:]
        assert "live data" in daemon.ctl("replay", "f", tmp_path / "file", check=False).stderr


def test_a_plain_file_is_not_read(start_daemon, tmp_path):
    (tmp_path / "file").write_bytes(DATA)
    daemon = start_daemon(device_config(tmp_path / "file"))
    assert "use gpustagectl replay" in eventually(lambda: daemon.feed("f")["source_error"])
    assert daemon.feed("f")["pages_offered"] == 0


def test_a_client_cannot_name_a_path(start_daemon):
    settings = {"source": "device", "path": "/dev/zero", "ring-size": "1M"}
    answer = start_daemon().request({"op": "feed.add", "feed": "f", "settings": settings})
    assert "opens no path at a client's request" in answer["error"]
