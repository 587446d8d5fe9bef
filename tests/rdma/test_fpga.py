"""The GPUDirect example, with its simulated board."""

import pytest
from harness import BUILD, eventually, finish, run

FPGA = BUILD / "client/examples/fpga/fpga"
PAGES = BUILD / "tests/rdma/pages"
GAP = 4
FEED = "[feed adc]\nslots = 10\nring-size = 64M\nreaders = check\n"


def check(acquired, offered, report):
    """Each page is right or counted as lost, in its place."""
    first = acquired.pages[0]["sequence"]
    assert acquired.header == {"INSTRUMENT": "simulated FPGA"}
    assert not acquired.aborted
    for page in acquired.pages:
        assert (page["tag"], page["good"]) == (page["sequence"] - first, 65536)
        assert page["flags"] == (GAP if page["lost_before"] else 0)
    lost = sum(acquired.column("lost_before")) + acquired.lost_after
    assert report == f"{len(acquired.pages)} pages committed, {lost} dropped\n"
    assert offered is None or len(acquired.pages) + lost == offered
    return lost


@pytest.mark.parametrize(
    "keys",
    ["slot-memory = gpu", "slot-memory = gpu\nslot-stride = 128K\nslot-offset = 32", ""],
    ids=["gpu", "offset", "host"],
)
def test_every_page_arrives_or_is_counted(start_daemon, parse_runs, keys):
    daemon = start_daemon(FEED + keys)
    # The second run starts in the middle of the slots.
    reports = [finish(daemon.spawn(FPGA, "adc", pages, 300)) for pages in (7, 300)]
    short, long = parse_runs(finish(daemon.spawn(PAGES, "read", "adc", "check", 2)))
    assert check(short, 7, reports[0]) == 0
    assert check(long, 300, reports[1]) == daemon.feed("adc")["pages_lost"]
    assert len(long.pages) > 10


def test_a_board_that_finds_no_slot_drops_pages(start_daemon, parse_runs):
    daemon = start_daemon(FEED.replace("64M", "1M") + "slot-memory = gpu\nwhen-full = wait")
    report = finish(daemon.spawn(FPGA, "adc", 100))
    (acquired,) = parse_runs(finish(daemon.spawn(PAGES, "read", "adc", "check")))
    assert check(acquired, 100, report) == daemon.feed("adc")["pages_lost"] >= 100 - 16 - 10


def test_an_interrupt_stops_the_board_and_ends_the_run(start_daemon, parse_runs):
    daemon = start_daemon(FEED + "slot-memory = gpu\nwhen-full = wait")
    board = daemon.spawn(FPGA, "adc", 10**9, 2000)
    eventually(lambda: daemon.feed("adc")["pages_published"] > 20)
    board.terminate()
    report = finish(board)
    (acquired,) = parse_runs(finish(daemon.spawn(PAGES, "read", "adc", "check")))
    check(acquired, None, report)


def test_more_slots_than_the_page_table_holds_are_refused(start_daemon):
    daemon = start_daemon("[feed adc]\nslots = 11\nring-size = 2M", gpu="host")
    result = run(FPGA, "adc", 1, env=daemon.environment, check=False)
    assert result.returncode == 1
    assert "feed adc has 11 slots, and the board takes 1 to 10" in result.stderr
