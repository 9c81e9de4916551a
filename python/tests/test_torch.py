"""With PyTorch, on a GPU."""

import numpy as np
import pytest

import pinlane
from driver import KIB, MIB, Gate, noise


@pytest.fixture
def side(torch):
    """A stream that does not wait for the default one."""
    return torch.cuda.Stream()


def test_torch_sees_our_memory_as_pinned(torch):
    torch.cuda.init()  # Until then it calls nothing pinned.
    array = np.zeros(MIB, np.float32)
    assert torch.from_numpy(pinlane.empty(KIB)).is_pinned()
    assert not torch.from_numpy(array).is_pinned()
    with pinlane.register(array):
        assert torch.from_numpy(array).is_pinned()
    assert pinlane.is_pinned(torch.empty(KIB, pin_memory=True))


@pytest.mark.parametrize(("size", "count"), [(4 * KIB, 600), (8 * MIB, 3), (65 * MIB, 1)])
def test_memory_is_not_reused_under_a_non_blocking_copy(torch, side, size, count):
    on_card = torch.empty(size, dtype=torch.uint8, device="cuda")
    source = pinlane.zeros(size, np.uint8)
    on_card.copy_(torch.from_numpy(source))
    source[:] = 0xAA
    with Gate(side.cuda_stream) as gate, torch.cuda.stream(side):
        on_card.copy_(torch.from_numpy(source), non_blocking=True)
        del source
        assert pinlane.stats().live_bytes == 0
        others = [pinlane.empty(size, np.uint8) for _ in range(count)]
        for other in others:
            other[:] = 0xBB
        assert not gate.is_open
    side.synchronize()
    assert (on_card.cpu().numpy() == 0xAA).all()


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7), (3001, 3003)])
def test_values_survive_the_round_trip(torch, dtype, shape):
    source = noise(shape, dtype)
    on_card = torch.empty(shape, dtype=getattr(torch, dtype), device="cuda")
    assert pinlane.upload(source, out=on_card) is on_card
    assert on_card.cpu().numpy().tobytes() == source.tobytes()
    assert pinlane.download(on_card).tobytes() == source.tobytes()
    assert pinlane.download(on_card, np.empty_like(source)).tobytes() == source.tobytes()


def test_transposed_and_offset_views_copy_their_own_values(torch):
    host = torch.arange(24.0).reshape(4, 6)
    on_card = host.cuda()
    assert pinlane.download(on_card.T).tolist() == host.T.tolist()
    assert pinlane.download(on_card[2:]).tolist() == host[2:].tolist()
    with pytest.raises(ValueError, match="contiguous"):
        pinlane.download(on_card[:, :3])
    with pytest.raises(ValueError, match="resolve_conj"):
        pinlane.download(torch.ones(2, dtype=torch.complex64).cuda().conj())
    with pytest.raises(TypeError, match="dense"):
        pinlane.upload(host.to_sparse(), on_card)


def test_bfloat16_moves_between_tensors_and_is_taken_for_nothing_else(torch):
    host = torch.arange(8).to(torch.bfloat16)
    on_card = pinlane.upload(host, torch.empty(8, dtype=torch.bfloat16, device="cuda"))
    assert torch.equal(pinlane.download(on_card, torch.zeros_like(host)), host)
    with pytest.raises(TypeError, match="dtype bfloat16, got float16"):
        pinlane.download(on_card, np.empty(8, np.float16))


def test_autograd_is_never_bypassed(torch):
    weights, values = torch.ones(4).cuda().requires_grad_(), np.full(4, 2, np.float32)
    assert pinlane.download(weights).tolist() == [1] * 4
    with pytest.raises(ValueError, match="requires grad"):
        pinlane.upload(values, weights)
    loss = (weights * weights).sum()
    with torch.no_grad():
        pinlane.upload(values, weights)
    assert weights.tolist() == [2] * 4
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert pinlane.upload(values, torch.empty(4, device="cuda")).tolist() == [2] * 4


@pytest.mark.parametrize("size", [KIB, 24 * MIB])
@pytest.mark.parametrize("named", [False, True], ids=["current", "named"])
def test_copies_follow_the_stream(torch, side, size, named):
    on_card = torch.empty(size, dtype=torch.uint8, device="cuda")
    on_card.fill_(1)  # This also loads the kernel, which would wait for a stalled stream.
    torch.cuda.synchronize()
    out = np.zeros(size, np.uint8)

    def after_a_late_fill(value, copy, *arrays):
        with Gate(side.cuda_stream) as gate:
            with torch.cuda.stream(side):
                on_card.fill_(value)
            gate.open_after(0.1)
            with torch.cuda.stream(torch.cuda.default_stream() if named else side):
                copy(*arrays, stream=side if named else None)
        torch.cuda.synchronize()

    after_a_late_fill(2, pinlane.download, on_card, out)
    assert (out == 2).all()
    after_a_late_fill(3, pinlane.upload, out, on_card)
    assert (on_card.cpu().numpy() == 2).all()


def test_forked_data_loader_workers_read_pinned_and_registered_arrays(torch):
    torch.cuda.init()
    pooled, own = pinlane.empty((8, 100), np.float32), np.ones((8, 100), np.float32)
    pooled[:] = np.arange(8)[:, None]
    held = [pinlane.register(own), pinlane.empty(100)]

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, row):
            held.clear()
            with pytest.raises(pinlane.Error, match="forked"):
                pinlane.empty(1)
            return float(pooled[row].sum() + own[row].sum())

    # Lists come back through a pipe, so this does not depend on the size of /dev/shm.
    loader = torch.utils.data.DataLoader(
        Rows(), num_workers=2, multiprocessing_context="fork", timeout=20, collate_fn=list
    )
    assert list(loader) == [[100.0 * (row + 1)] for row in range(8)]
    assert pinlane.download(torch.from_numpy(pooled).cuda())[:, 0].tolist() == list(range(8))
    held.clear()


def replays_after(torch, during_capture):
    counter, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    counter.add_(1)
    with torch.cuda.graph(graph):
        counter.add_(1)
        during_capture()
        counter.add_(1)
    graph.replay()
    return counter.tolist() == [3] * 4


def test_arrays_that_die_during_a_capture_do_not_ruin_it(torch):
    held = [pinlane.empty(size, np.uint8) for size in (KIB, 8 * MIB, 65 * MIB)]
    assert replays_after(torch, held.clear)


def test_the_capture_safe_setting_allows_allocating_during_a_capture(torch):
    pinlane.set_capture_safe(True)
    assert replays_after(torch, lambda: [pinlane.zeros(MIB).size for _ in range(3)])


def test_a_registration_that_dies_during_a_capture_does_not_ruin_it(torch):
    held = [pinlane.register(bytearray(MIB))]
    assert replays_after(torch, held.clear)
