"""`empty`, `zeros` and `empty_like`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pinlane
from driver import KIB, MIB, DeviceArray, Gate, bind, sim, wait_until

pytestmark = pytest.mark.usefixtures("card")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [7, (), (3, 5), [2, 3, 4], np.int64(2)])
@pytest.mark.parametrize("dtype", [None, ">u2", "M8[s]", "i4,f8", "(2,)f4"])
def test_an_array_is_what_numpy_would_make_but_pinned(shape, dtype, order):
    ours, theirs = pinlane.zeros(shape, dtype, order), np.zeros(shape, dtype, order)
    assert type(ours) is np.ndarray
    assert (ours.shape, ours.dtype, ours.strides) == (theirs.shape, theirs.dtype, theirs.strides)
    assert ours.tobytes() == theirs.tobytes()
    assert ours.flags.writeable and ours.flags.aligned
    assert pinlane.is_pinned(ours) and not pinlane.is_pinned(theirs)
    assert pinlane.stats().asked_bytes == theirs.nbytes


def test_an_array_of_no_items_takes_no_memory():
    array = pinlane.zeros((4, 0), np.int32)
    assert (array.shape, array.dtype) == ((4, 0), np.int32)
    assert array.flags.writeable
    assert pinlane.stats().locked_bytes == 0


@pytest.mark.parametrize("size", [100, MIB])
def test_zeros_clears_memory_that_is_reused(size):
    used = set()

    def reuses():
        array = pinlane.zeros(size, np.uint8)
        assert not array.any()
        array[:] = 0xFF
        seen = array.ctypes.data in used
        used.add(array.ctypes.data)
        return seen

    wait_until(reuses)


def test_empty_like_keeps_shape_dtype_and_fortran_order():
    for prototype in (np.ones((3, 4), np.int16, "F"), DeviceArray((3, 4), np.int16, "F")):
        array = pinlane.empty_like(prototype)
        assert (array.shape, array.dtype, array.strides) == ((3, 4), np.int16, (2, 6))
        assert pinlane.empty_like(prototype, np.int8, "C").strides == (4, 1)
    assert pinlane.empty_like(np.ones((4, 6))[:, ::2]).strides == (24, 8)


def test_the_memory_returns_when_the_last_view_dies():
    array = pinlane.zeros((64, 64), np.uint8)
    view = memoryview(array[::-1, 8:].T)
    del array
    assert pinlane.stats().asked_bytes == 4096
    assert pinlane.is_pinned(view)
    del view
    assert pinlane.stats().asked_bytes == 0


def test_a_pickled_array_has_the_same_values():
    array = pinlane.empty(5, np.int8)
    array[:] = range(5)
    assert pickle.loads(pickle.dumps(array)).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("size", "count"), [(4 * KIB, 600), (8 * MIB, 3), (65 * MIB, 1)])
def test_memory_is_not_reused_under_a_copy_in_flight(stream, size, count):
    on_card, source = DeviceArray(size), pinlane.empty(size, np.uint8)
    source[:] = 0xAA
    with Gate(stream.handle) as gate:
        on_card.queue_upload(source, stream.handle)
        del source
        others = [pinlane.empty(size, np.uint8) for _ in range(count)]
        for other in others:
            other[:] = 0xBB
        assert not gate.is_open
    assert (on_card.read() == 0xAA).all()


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((-1,), ValueError, r"0 or more, got \[-1\]"),
        (((0, -1),), ValueError, "0 or more"),
        (((1,) * 65,), ValueError, "65"),
        ((2.5,), TypeError, "2.5"),
        ((4, object), TypeError, "no Python objects, got object"),
        ((4, "i4,O"), TypeError, "no Python objects"),
        ((4, "S"), TypeError, "fixed size"),
        ((4, "no such"), TypeError, "no such"),
        ((4, None, "K"), ValueError, "'C' or 'F', got 'K'"),
        ((1 << 50,), MemoryError, "no machine has"),
        (((1 << 40, 1 << 40),), MemoryError, "no machine has"),
    ],
)
def test_a_bad_request_says_what_is_wrong_and_takes_nothing(arguments, error, words):
    with pytest.raises(error, match=words):
        pinlane.empty(*arguments)
    assert pinlane.stats().live_bytes == 0


def test_threads_never_share_memory():
    def work(number):
        if number % 2:
            bind()
        held = []
        for _ in range(300):
            held = [*held[-3:], pinlane.empty(4 * KIB, np.uint8)]
            held[-1][:] = number
            assert all((array == number).all() for array in held)
        return held

    with ThreadPoolExecutor(4) as threads:
        kept = list(threads.map(work, range(4)))
    assert len({array.ctypes.data for held in kept for array in held}) == 16
    del kept
    assert pinlane.stats().live_bytes == 0


@pytest.mark.simulated
def test_a_dying_array_records_no_fence():
    arrays = [pinlane.empty(size, np.uint8) for size in (1, MIB, 65 * MIB)]
    before = sim("calls", "cuCtxRecordEvent"), sim("calls", "cuEventRecord")
    del arrays
    assert (sim("calls", "cuCtxRecordEvent"), sim("calls", "cuEventRecord")) == before
