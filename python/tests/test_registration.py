"""`register`."""

import gc
import weakref

import numpy as np
import pytest

import pinlane
from driver import KIB, DeviceArray, noise, run_script, sim

pytestmark = pytest.mark.usefixtures("card")


@pytest.fixture
def frames(tmp_path):
    noise(64 * KIB).tofile(tmp_path / "frames")
    return tmp_path / "frames"


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, "M8[s]"])
def test_an_array_is_pinned_in_place_for_the_block(order, dtype):
    array = np.zeros((100, 50), dtype, order)
    with pinlane.register(array) as registration:
        assert pinlane.is_pinned(array) and pinlane.is_pinned(array[::-2, 3])
        assert pinlane.stats().registered_bytes == registration.nbytes == array.nbytes
        assert not registration.read_only and not registration.closed
    assert registration.closed and not pinlane.is_pinned(array)
    registration.close()
    with pytest.raises(ValueError, match="closed"), registration:
        pass


def test_a_registration_keeps_its_array_alive_until_it_dies():
    array = np.ones(1000)
    alive, registration = weakref.ref(array), pinlane.register(array)
    del array
    gc.collect()
    assert pinlane.is_pinned(alive())
    del registration
    assert alive() is None
    assert pinlane.stats().registered_bytes == 0


def test_a_registered_bytearray_stays_alive_and_cannot_be_resized():
    class Bytes(bytearray):
        pass

    data = Bytes(16 * KIB)
    alive, registration = weakref.ref(data), pinlane.register(data)
    del data
    gc.collect()
    data = alive()
    with pytest.raises(BufferError):
        data.extend(b"more")
    registration.close()
    data.extend(b"more")


def test_entering_and_leaving_a_thousand_times_leaves_nothing_pinned():
    data = bytearray(16 * KIB)
    before = pinlane.stats()
    for _ in range(1000):
        with pinlane.register(data):
            pass
    after = pinlane.stats()
    assert after.pin_calls - before.pin_calls == after.unpin_calls - before.unpin_calls == 1000
    assert after.registered_bytes == 0 and not pinlane.is_pinned(data)


def test_registrations_of_one_array_and_its_parts_end_with_the_last():
    array = np.zeros(4096)
    whole, part = pinlane.register(array), pinlane.register(array[100:200])
    whole.close()
    assert pinlane.is_pinned(array)
    part.close()
    assert not pinlane.is_pinned(array)


def test_a_range_that_straddles_a_registered_one_is_refused():
    array = np.zeros(4096)
    with pinlane.register(array[:2048]):
        with pytest.raises(ValueError, match="overlaps the pinned range"):
            pinlane.register(array)
        assert pinlane.is_pinned(array[:2048])


def test_pooled_and_empty_arrays_are_accepted():
    array = pinlane.empty(100)
    with pinlane.register(array), pinlane.register(np.empty(0)):
        assert pinlane.stats().registered_bytes == 0
    assert pinlane.is_pinned(array)


def test_what_cannot_be_pinned_in_place_is_refused():
    with pytest.raises(ValueError, match=r"contiguous.*shape \(5,\) with strides of \(16,\)"):
        pinlane.register(np.zeros(10)[::2])
    with pytest.raises(TypeError, match="got list"):
        pinlane.register([1, 2, 3])
    with pytest.raises(TypeError, match="no Python objects"):
        pinlane.register(np.empty(3, object))
    with pytest.raises(TypeError, match="on the host, got one on a card"):
        pinlane.register(DeviceArray(4))


def test_a_read_only_file_mapping_is_a_source_and_no_destination(frames):
    mapped, on_card = np.memmap(frames, mode="r"), DeviceArray(64 * KIB)
    with pinlane.register(mapped) as registration:
        assert repr(registration) == "<pinlane.Registration of 64 KiB, read-only>"
        assert pinlane.is_pinned(mapped)
        pinlane.upload(mapped, on_card)
        with pytest.raises(ValueError, match="expected a writable array"):
            pinlane.download(on_card, out=mapped)
    assert (on_card.read() == mapped).all()


@pytest.mark.simulated
def test_without_read_only_registration_a_mapping_is_unsupported_but_uploads(frames):
    script = f"""
        import driver, numpy, pinlane
        driver.bind()
        mapped = numpy.memmap({str(frames)!r}, mode="r")
        try:
            pinlane.register(mapped)
        except pinlane.UnsupportedError as error:
            print(error)
        assert (pinlane.upload(mapped, driver.DeviceArray(mapped.shape)).read() == mapped).all()
    """
    assert "unsupported" in run_script(script, PINLANE_SIM_NO_READ_ONLY_REGISTER="1")


# A real driver's answer depends on the file system: a file in memory can be a destination.
@pytest.mark.simulated
def test_a_shared_writable_file_mapping_is_a_source_only(frames):
    mapped, on_card = np.memmap(frames, mode="r+"), DeviceArray(64 * KIB)
    with pinlane.register(mapped) as first, pinlane.register(mapped) as second:
        assert first.read_only and second.read_only
        pinlane.upload(mapped, on_card)
        with pytest.raises(ValueError, match="can only be a source"):
            pinlane.download(on_card, out=mapped)
    assert (on_card.read() == mapped).all()
    on_card.queue_fill(9, None)
    assert (pinlane.download(on_card, out=mapped) == 9).all()


# A real driver hangs if such a mapping ever reaches it.
@pytest.mark.simulated
def test_a_private_writable_file_mapping_is_refused_without_asking_the_driver(frames):
    mapped, before = np.memmap(frames, mode="c"), sim("calls", "cuMemHostRegister")
    with pytest.raises(pinlane.UnsupportedError, match="private, writable file mapping"):
        pinlane.register(mapped)
    assert sim("calls", "cuMemHostRegister") == before
    assert (pinlane.upload(mapped, DeviceArray(64 * KIB)).read() == mapped).all()


@pytest.mark.simulated
def test_an_array_that_cannot_be_unpinned_is_never_freed():
    script = """
        import sys, weakref, driver, numpy, pinlane
        array = numpy.zeros(4096)
        alive, registration = weakref.ref(array), pinlane.register(array)
        sys.unraisablehook = lambda report: print(report.exc_value)
        driver.sim("fail", "cuMemHostUnregister", 1, 999, 0)
        del array, registration
        assert alive() is not None
    """
    assert "must stay allocated" in run_script(script)


def test_a_registration_that_dies_in_an_exception_leaves_it_intact():
    with pytest.raises(ZeroDivisionError):
        print(pinlane.register(np.zeros(100)), 1 / 0)
    assert pinlane.stats().registered_bytes == 0
