"""PyTorch, CuPy and PyTorch Geometric. Each test skips without its framework."""

import gc
import pickle
import threading

import gpustage
import numpy as np
import pytest

pytestmark = pytest.mark.once
PAGE = 128 << 10
ROWS = np.random.default_rng(0).standard_normal((5000, 128)).astype("float32")
SLOW = 200_000_000  # GPU cycles: a tenth of a second


@pytest.fixture
def torch(gs):
    torch = pytest.importorskip("torch")
    if gs.gpu != "host":
        torch.cuda.set_device(gs.device)
    return torch


@pytest.fixture
def cupy(gs):
    cupy = pytest.importorskip("cupy")
    cupy.cuda.Device(int(gs.device.removeprefix("cuda:"))).use()
    return cupy


def test_torch_reads_a_window_in_place_and_may_keep_it(gs, daemon, feed, torch):
    name, samples = feed(), torch.arange(PAGE, dtype=torch.int16, device=gs.device)
    with gs.producer(name) as producer:
        producer.write(samples)
    with gpustage.connect(daemon.directory) as other:
        window = other.reader(name).acquire(2, torch.int16)
        tensors = [torch.from_dlpack(window)]
        if gs.gpu != "host":
            tensors.append(torch.as_tensor(window, device=gs.device))
        assert {tensor.data_ptr() for tensor in tensors} == {window.address}
    del other, window
    gs.remove_feed(name)
    while tensors:
        gc.collect()
        assert torch.equal(tensors.pop(0), samples)


def slow_sums(gs, feed, torch, release_on):
    """Reads a ring that its producer refills at once, by slow kernels on a side stream."""
    name, side, sums = feed(), torch.cuda.Stream(), []
    data = np.arange(24, dtype="uint8").repeat(PAGE)
    torch.ones(8 * PAGE, dtype=torch.uint8, device=gs.device).sum()
    producer = gs.producer(name)
    writer = threading.Thread(target=lambda: (producer.write(data), producer.close()))
    with gs.reader(name) as reader:
        writer.start()
        for window in reader.windows(8, stream=release_on(side)):
            tensor = torch.from_dlpack(window)
            with torch.cuda.stream(side):
                torch.cuda._sleep(SLOW)
                sums.append(tensor.sum())
        writer.join()
        torch.cuda.synchronize()
    return [int(each) for each in sums] == data.reshape(3, -1).sum(axis=1).tolist()


@pytest.mark.gpu
def test_a_window_is_not_released_before_a_slow_kernel_has_read_it(gs, feed, torch):
    assert slow_sums(gs, feed, torch, lambda side: None)
    assert slow_sums(gs, feed, torch, lambda side: side)
    # Released on a stream that does not read it, the window is overwritten: the test can fail.
    # Other processes on the GPU may delay that release enough, so it gets several tries.
    assert not all(slow_sums(gs, feed, torch, lambda side: torch.cuda.Stream()) for _ in range(8))


@pytest.mark.gpu
@pytest.mark.parametrize("named", [False, True])
def test_a_span_is_not_committed_before_a_slow_kernel_has_written_it(gs, feed, torch, named):
    name, side = feed(slots=0), torch.cuda.Stream()
    with gpustage.connect(gs.runtime_dir) as other, other.reader(name) as reader:
        span = gs.producer(name).acquire(stream=side if named else None)
        tensor = torch.from_dlpack(span)
        tensor.fill_(1)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(SLOW)
            tensor.fill_(7)
        span.commit()
        assert (reader.acquire().to_numpy() == 7).all()


@pytest.mark.gpu
@pytest.mark.parametrize("named", [False, True])
def test_transfers_follow_and_precede_the_current_stream(gs, torch, named):
    writing, copying, reading = (torch.cuda.Stream() for _ in range(3))
    buffer = gs.buffer(1000, "float32", memory="gpu")
    tensor = torch.from_dlpack(buffer).clone().fill_(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(writing):
        torch.cuda._sleep(SLOW)
        gs.copy(buffer, tensor.fill_(3), stream=copying if named else None)
    with torch.cuda.stream(reading):
        assert torch.from_dlpack(buffer).cpu().tolist() == [3] * 1000


@pytest.fixture
def late(gs, torch):
    """late(tensor) gives it back, with sevens on their way to it on a busy current stream."""
    sevens = torch.full((100,), 7, device=gs.device)
    torch.cuda.synchronize()

    def write(tensor):
        tensor.copy_(sevens.to(tensor.dtype))
        torch.cuda.synchronize()
        tensor.zero_()
        torch.cuda.synchronize()
        torch.cuda._sleep(SLOW // 4)
        return tensor.copy_(sevens.to(tensor.dtype), non_blocking=True)

    with torch.cuda.stream(torch.cuda.Stream()):
        yield write


@pytest.mark.gpu
@pytest.mark.parametrize("named", [False, True])
def test_a_transfer_follows_work_on_memory_in_any_guise(gs, torch, late, named):
    stream = torch.cuda.Stream() if named else None
    pinned, table = torch.zeros(100, dtype=torch.int64).pin_memory(), gs.table(np.arange(8))
    host, gpu = gs.buffer(100, "int64"), gs.buffer(100, "int64", memory="gpu")
    assert host.device_pointer
    guises = [pinned, pinned.numpy(), memoryview(pinned.numpy())]
    cases = [(pinned, guise) for guise in guises] + [(torch.from_dlpack(host), np.asarray(host))]
    cases += [(torch.from_dlpack(buffer), buffer) for buffer in (host, gpu)]
    outs = [gs.buffer(100, "int64", memory="gpu") for _ in range(2 * len(cases))]
    # Mapping memory and loading kernels would wait for the GPU, and so hide a fault.
    for out in outs:
        gs.gather(out, table, pinned, stream=stream)
    gs.check()
    for tensor, guise in cases:
        late(tensor)
        gs.copy(copied := outs.pop(), guise, stream=stream)
        late(tensor)
        gs.gather(gathered := outs.pop(), table, guise, stream=stream)
        assert copied.to_numpy().tolist() == gathered.to_numpy().tolist() == [7] * 100


@pytest.mark.gpu
def test_the_cpu_reads_pinned_memory_after_the_work_on_it(gs, feed, torch, late):
    pinned = torch.zeros(100, dtype=torch.int16).pin_memory()
    table, name, out = gs.table(np.arange(8)), feed(), gs.buffer(100, "int64")
    producer, reader = gs.producer(name), gs.reader(name)
    table.prefetch(pinned).result(), table[pinned]

    assert table[late(pinned)].tolist() == table[late(pinned).numpy()].tolist() == [7] * 100
    assert table.prefetch(late(pinned)).result().tolist() == [7] * 100
    assert gs.table(late(pinned)).buffer.to_numpy().tolist() == [7] * 100
    gs.gather(out, table, late(pinned).numpy())
    assert out.to_numpy().tolist() == [7] * 100
    # A thread that has never used CUDA has no context.
    writer = threading.Thread(target=producer.write, args=(late(pinned).numpy(),))
    writer.start()
    assert reader.acquire(1, "int16").to_numpy().tolist() == [7] * 100
    writer.join()


def test_a_tensor_that_is_more_than_its_memory_is_refused(gs, torch):
    values = torch.ones(1, dtype=torch.complex64)
    for tensor in values.conj(), values.conj().imag, torch.ones(1, requires_grad=True):
        with pytest.raises(BufferError, match="resolve_conj"):
            gs.copy(gs.buffer(tensor.nbytes), tensor)


@pytest.mark.gpu
def test_the_cuda_array_interface_is_taken_with_its_stream(gs, torch):
    class Foreign:
        pass

    side, tensor, foreign = torch.cuda.Stream(), torch.zeros(10, device=gs.device), Foreign()
    foreign.__cuda_array_interface__ = tensor.__cuda_array_interface__ | {
        "version": 3,
        "stream": side.cuda_stream,
    }
    back = gs.buffer(10, "float32")
    gs.copy(back, foreign)
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLOW)
        tensor.fill_(5)
    gs.copy(back, foreign, stream=torch.cuda.Stream())
    assert np.asarray(back).tolist() == [5] * 10


@pytest.mark.parametrize("sms", [None, 0, 4])
def test_a_table_gives_torch_tensors(gs, torch, sms):
    rows = torch.from_numpy(ROWS)
    table, picks = gs.table(rows, sms=sms), torch.randint(5000, (3, 2000))
    table.keep_hot(torch.arange(100, device=gs.device))
    cases = [picks, picks.T, picks.short(), picks[0, :0], picks[0, 0]]
    for indices in cases + [each.to(gs.device) for each in cases]:
        got = table[indices]
        assert got.device == torch.device(gs.device)
        assert torch.equal(got.cpu(), rows[indices.cpu().long()])
    batches = table.batches(picks.to(gs.device))
    assert torch.equal(torch.stack(list(batches)).cpu(), rows[picks])
    with pytest.raises(TypeError, match="bool"):
        table[picks > 0]


def test_bfloat16_keeps_its_type(gs, torch, name):
    rows = torch.from_numpy(ROWS).bfloat16()
    gs.table(rows, name=name)
    table, out = gs.table(name), torch.empty_like(rows[:2], device=gs.device)
    gs.gather(out, table, [4, 2])
    for got in out, table[torch.tensor([4, 2])], torch.from_dlpack(table.buffer)[[4, 2]]:
        assert got.dtype == torch.bfloat16 and torch.equal(got.cpu(), rows[[4, 2]])


def test_a_rank_gathers_to_a_gpu_of_its_own(gs, torch):
    """With one GPU, a daemon on `host` stands in for one on another."""
    with (
        gpustage.private_daemon(gpu="host") as daemon,
        gpustage.connect(daemon.runtime_dir, gpu=gs.gpu) as rank,
    ):
        got = rank.table(ROWS, name="rows")[torch.tensor([4, 2], device=gs.device)]
        assert got.device == torch.device(gs.device) and np.array_equal(got.cpu(), ROWS[[4, 2]])
        if gs.gpu != "host":
            with pytest.raises(ValueError, match="daemon's GPU"):
                rank.reader("adc0")


@pytest.mark.gpu
def test_a_table_follows_the_current_stream_and_copies_pinned_indices(gs, torch):
    table = gs.table(ROWS, route="kernel")
    indices = torch.zeros(100, dtype=torch.int64, device=gs.device)
    pinned = torch.full((100,), 8).pin_memory()
    table.prefetch(indices).result()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW)
        results = [table[indices.fill_(9)], table.prefetch(indices), table[pinned]]
        pinned.zero_()
        results[1] = results[1].result()
        for rows, row in zip(results, (9, 9, 8), strict=True):
            assert np.array_equal(rows.cpu(), ROWS[[row] * 100])


@pytest.mark.gpu
def test_a_bad_index_on_the_gpu_is_raised_at_the_latest_by_closing(daemon, gs, torch):
    with pytest.raises(IndexError, match="5000"), gpustage.connect(daemon.directory) as other:
        other.table(ROWS)[torch.tensor([1, 5000], device=gs.device)]


@pytest.mark.gpu
def test_cupy_shares_memory_both_ways(gs, feed, cupy):
    name = feed(slots=0)
    with gs.producer(name) as producer, producer.acquire(1, "int32") as span:
        cupy.asarray(span)[:] = 4
    window = gs.reader(name).acquire(1, "int32")
    for array in cupy.asarray(window), cupy.from_dlpack(window):
        assert array.data.ptr == window.address and (array.get() == 4).all()
    with pytest.raises(TypeError, match="to_numpy"):
        np.asarray(window)

    table, out = gs.table(ROWS), cupy.empty((2, 128), "float32")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert np.array_equal(table[cupy.array([7, 3], "uint16")].get(), ROWS[[7, 3]])
        gs.gather(out, table, cupy.array([1, 2]), stream=stream)
        assert np.array_equal(out.get(), ROWS[1:3])


@pytest.mark.gpu
def test_a_table_of_bfloat16_gives_cupy_its_rows(gs, cupy):
    buffer, bits = gs.buffer((3, 2), "bfloat16"), np.arange(6, dtype="u2").reshape(3, 2)
    gs.copy(buffer, bits.view("u1"))
    rows = gs.table(buffer)[cupy.array([2, 0])]
    assert rows.get().tobytes() == bits[[2, 0]].tobytes()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_node_loader_gets_its_features_from_the_store(gs, torch, name, workers):
    pyg = pytest.importorskip("torch_geometric")
    from gpustage.pyg import FeatureStore

    class NextNode(pyg.sampler.BaseSampler):
        sample_from_edges = None

        def sample_from_nodes(self, seeds):
            places = torch.arange(len(seeds.node))
            nodes = torch.cat([seeds.node, (seeds.node + 1) % 5000])
            return pyg.sampler.SamplerOutput(
                nodes, places + len(places), places, None, metadata=(seeds.input_id, None)
            )

    data = pyg.data.Data(x=torch.from_numpy(ROWS), y=torch.arange(5000))
    store = FeatureStore(gs, data, name=name)
    options = {"input_nodes": torch.arange(5000), "batch_size": 2000, "filter_per_worker": False}
    ours = pyg.loader.NodeLoader((store, data), NextNode(), num_workers=workers, **options)
    for got, wanted in zip(ours, pyg.loader.NodeLoader(data, NextNode(), **options), strict=True):
        assert got.x.device == torch.device(gs.device)
        assert torch.equal(got.x.cpu(), wanted.x) and torch.equal(got.y.cpu(), wanted.y)
    assert torch.equal(pickle.loads(pickle.dumps(store))[None, "y", 2:4].cpu(), data.y[2:4])


def test_a_store_of_several_node_types(gs, torch, name):
    pyg = pytest.importorskip("torch_geometric")
    from gpustage.pyg import FeatureStore

    data = pyg.data.HeteroData({"a b": {"x": torch.ones(3, 2)}, "é": {"x": torch.zeros(4, 5)}})
    store = FeatureStore(gs, data, name=name)
    assert store.get_tensor_size("é", "x") == (4, 5)
    assert store.get_tensor_size("é", "x", torch.tensor([1])) == (1, 5)
    assert store["a b", "x", None].tolist() == [[1, 1]] * 3
    with pytest.raises(ValueError, match="whole"):
        store.update_tensor(torch.ones(1, 2), "a b", "x", torch.tensor([1]))
    assert store.remove_tensor("é", "x", None)
    assert [attr.group_name for attr in store.get_all_tensor_attrs()] == ["a b"]
