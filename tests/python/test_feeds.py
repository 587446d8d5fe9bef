import errno
import select
import threading

import gpustage
import numpy as np
import pytest
from harness import GPU, eventually

pytestmark = pytest.mark.once
PAGE = 128 << 10
on_host = pytest.mark.skipif(GPU != "host", reason="NumPy cannot reach a GPU")


def noise(size):
    return np.random.default_rng(size).integers(0, 256, size, "uint8")


def numbered(pages, first=0):
    """Each byte of page n is n."""
    return np.arange(first, first + pages, dtype="uint8").repeat(PAGE)


def produce(gs, feed, data, header=None, **options):
    with gs.producer(feed, **options) as producer:
        producer.start_run(header)
        producer.write(data)


def await_published(daemon, feed, pages):
    eventually(lambda: daemon.feed(feed)["pages_published"] == pages)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"slots": 0},
        {"slots": 3, "slot_memory": "gpu"},
        {"slots": 3, "slot_offset": 64, "slot_stride": PAGE + 4096},
    ],
    ids=["host slots", "no slots", "gpu slots", "strided slots"],
)
def test_every_byte_of_a_run_arrives_with_its_header(gs, feed, settings):
    name, data = feed(**settings), noise(50 * PAGE + 1002)
    pieces, sequences = [], []
    with gs.reader(name) as reader:
        writer = threading.Thread(target=produce, args=(gs, name, data, {"Ω": "é\n", "N": 5}))
        writer.start()
        for window in reader.windows(pages=3, dtype="int16"):
            assert window.run.header == {"Ω": "é\n", "N": "5"}
            assert (window.first, window.gap) == (not pieces, False)
            pieces.append(window.to_numpy())
            sequences += window.sequences.tolist()
        writer.join()
    assert np.array_equal(np.concatenate(pieces), data.view("int16"))
    assert sequences == list(range(51))
    assert window.table["flags"][-1] == gpustage.PageFlag.SHORT


def test_a_partial_last_item_is_completed_with_zeros(gs, feed):
    name = feed()
    produce(gs, name, b"\x01\x02\x03")
    window = gs.reader(name).acquire(2, "<u2")
    assert (window.size, window.to_numpy().tolist()) == (3, [0x0201, 0x0003])


def test_windows_overlap_by_a_step_and_span_several_runs(gs, feed):
    name = feed()
    produce(gs, name, numbered(5), {"RUN": "a"})
    produce(gs, name, numbered(2), {"RUN": "b"})
    seen = [
        (window.run.header["RUN"], window.sequences.tolist())
        for window in gs.reader(name).windows(3, step=2, runs=2)
    ]
    assert seen[:2] == [("a", [0, 1, 2]), ("a", [2, 3, 4])]
    assert seen[-1] == ("b", [5, 6])


def test_a_named_reader_resumes_after_a_break_but_repeats_after_an_error(gs, feed):
    name = feed()
    produce(gs, name, numbered(4))
    with gs.reader(name, "fft") as reader:
        for _window in reader.windows():
            break
    with pytest.raises(KeyError), gs.reader(name, "fft") as reader:
        for window in reader.windows():
            raise KeyError(window)
    with gs.reader(name, "fft") as reader:
        assert [window.sequences[0] for window in reader.windows()] == [1, 2, 3]


def test_an_overwritten_window_raises_and_the_next_tells_what_was_missed(gs, daemon, feed):
    name = feed(when_full="overwrite")
    with gs.reader(name) as reader, gs.producer(name) as producer:
        producer.write(numbered(1))
        windows = reader.windows()
        next(windows)
        producer.write(numbered(40, 1))
        await_published(daemon, name, 41)
        with pytest.raises(gpustage.OverwrittenError, match=name):
            next(windows)
        window = reader.acquire()
        assert window.gap and window.missed_from == 1
        assert window.sequences[0] == 1 + window.missed == window.to_numpy()[0]


def test_windows_stay_within_a_run_whose_end_was_overwritten(gs, daemon, feed):
    name = feed(when_full="overwrite")
    with gs.reader(name) as reader:
        produce(gs, name, numbered(4), {"RUN": "a"})
        windows = reader.windows()
        next(windows).release()
        produce(gs, name, numbered(40), {"RUN": "b"})
        await_published(daemon, name, 44)
        with pytest.warns(gpustage.LossWarning, match="lost pages at its end"):
            assert [window.run.header for window in windows] == []
        window = next(reader.windows())
        assert window.first and window.missed_from == 1 and window.run.header == {"RUN": "b"}


def test_closing_a_reader_waits_for_the_work_on_a_window_that_it_holds(gs, feed, busy):
    name, to = feed(), gs.buffer(PAGE)
    produce(gs, name, numbered(1, 7))
    array = np.asarray(to)
    with gs.reader(name) as reader:
        window = reader.acquire()
        busy(to)
        gs.copy(to, window, stream=0)
    assert array[-1] == 7


def test_gaps_and_details_of_pages_reach_the_reader(gs, feed):
    name = feed()
    with gs.producer(name) as producer:
        producer.write(numbered(1))
        producer.lose(7)
        with producer.acquire() as span:
            span.details["time_ns"] = 123
            span.details["flags"] = gpustage.PageFlag.DAMAGED
            span.details["user"][0, 23] = 9
            span.details["packets"][0, 7] = 5
    window = gs.reader(name).acquire(2)
    page = window.table[1]
    assert window.gap and (page["sequence"], page["lost_before"], page["time_ns"]) == (8, 7, 123)
    assert page["flags"] == gpustage.PageFlag.DAMAGED | gpustage.PageFlag.GAP
    assert (page["user"][23], page["packets"][7]) == (9, 5)


def test_an_error_aborts_the_run_and_commits_nothing_half_written(gs, feed):
    name = feed()
    with gs.reader(name) as reader:
        with pytest.raises(KeyError), gs.producer(name) as producer:
            producer.write(numbered(1))
            reader.acquire().release()
            with producer.acquire():
                raise KeyError
        with pytest.warns(gpustage.LossWarning, match="aborted"):
            assert list(reader.windows()) == []


def test_a_producer_that_is_never_closed_aborts_its_run(gs, feed):
    name = feed()
    gs.producer(name).write(numbered(1))
    assert gs.reader(name).acquire(2, timeout=60).aborted


def test_seeking_and_polling(gs, daemon, feed):
    name = feed()
    with gs.reader(name, monitor=True) as reader, gs.producer(name) as producer:
        with pytest.raises(TimeoutError):
            reader.acquire(timeout=0)
        producer.write(numbered(6))
        assert select.select([reader], [], [], 60)[0]
        await_published(daemon, name, 6)
        for value, whence, page in (4, "sequence", 4), (1, "oldest", 1), (1, "newest", 5):
            reader.seek(value, whence)
            with reader.acquire(8, least=1) as window:
                assert window.sequences.tolist() == list(range(page, 6))
        with pytest.raises(IndexError):
            reader.seek(99)


def test_mistakes_get_errors_that_name_them(gs, feed):
    name = feed()
    with pytest.raises(FileNotFoundError, match="absent"):
        gs.reader("absent")
    reader = gs.reader(name, "once")
    with pytest.raises(OSError) as busy:
        gs.reader(name, "once")
    assert busy.value.errno == errno.EBUSY
    for arguments, cause in [
        ({"pages": 9}, "half its ring"),
        ({"pages": -1}, "-1 is not between"),
        ({"pages": 2**32 + 1}, "not between"),
        ({"dtype": "S3"}, "no whole number"),
        ({"dtype": object}, "fixed size"),
        ({"timeout": -1}, "at least 0"),
    ]:
        with pytest.raises(ValueError, match=cause):
            reader.acquire(**arguments)
    produce(gs, name, numbered(1))
    with reader.acquire() as window:
        pass
    with pytest.raises(ValueError, match="released"):
        np.from_dlpack(window)
    reader.close()
    with pytest.raises(ValueError, match="closed"):
        reader.acquire()


@on_host
def test_numpy_sees_the_ring_itself_and_cannot_write_to_it(gs, feed):
    name = feed(slots=0)
    with gs.producer(name) as producer, producer.acquire(2, "float32") as span:
        np.asarray(span)[:] = [[1.5], [2.5]]
    window = gs.reader(name).acquire(2, "float32")
    for array in np.asarray(window), np.from_dlpack(window):
        assert array.ctypes.data == window.address and not array.flags.writeable
        assert array[[0, -1]].tolist() == [1.5, 2.5]
    assert not hasattr(window, "__cuda_array_interface__")


def test_strided_slots_are_an_array_with_gaps(gs, feed):
    name = feed(slots=4, slot_offset=64, slot_stride=PAGE + 4096)
    with gs.producer(name) as producer, producer.acquire(3) as span:
        np.asarray(span)[:] = numbered(3).reshape(3, PAGE)
        assert np.from_dlpack(span).strides == (PAGE + 4096, 1)
    assert np.array_equal(gs.reader(name).acquire(3).to_numpy(), numbered(3))
