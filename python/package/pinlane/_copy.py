"""Copies between the host and a card, which convert nothing."""

import numbers
import sys
from collections.abc import Callable
from typing import Any, TypeVar, overload

from numpy.typing import NDArray

from . import _native
from ._layout import Layout, host_layout_of, is_tensor, layout_of
from ._numbers import whole_number

_Out = TypeVar("_Out")
_ORDER_NAMES = {"C": "C", "F": "Fortran"}


def upload(source: object, out: _Out, *, stream: object = None) -> _Out:
    """Copies a host array into `out`, an array on a card, and returns `out`.

    The copy takes its place in `stream`, by default the current stream of `out`'s library on
    `out`'s card. On return `source` may be changed.
    """
    host, device = host_layout_of("source", source), _device_layout_of("out", out)
    _check(host, device)
    _copy(_native.upload, host, device, stream)
    _note_write(out)
    return out


@overload
def download(source: object, out: None = None, *, stream: object = None) -> NDArray[Any]: ...
@overload
def download(source: object, out: _Out, *, stream: object = None) -> _Out: ...
def download(source: object, out: object = None, *, stream: object = None) -> object:
    """Copies an array on a card into `out`, or into a new pinned array, and returns that.

    The copy takes its place in `stream`, by default the current stream of `source`'s library on
    `source`'s card. On return the result may be read.
    """
    device = _device_layout_of("source", source)
    if out is None:
        dtype = device.numpy_dtype("give a host tensor as out, or view the source as integers")
        out = _native.empty(device.shape, dtype, device.order("source"))
    host = host_layout_of("out", out)
    _check(device, host)
    _copy(_native.download, host, device, stream)
    _note_write(out)
    return out


def _device_layout_of(name: str, array: object) -> Layout:
    layout = layout_of(name, array)
    if layout.current_stream is None:
        raise TypeError(
            f"{name}: expected an array on a card, got {type(array).__name__} on the host"
        )
    return layout


def _check(source: Layout, out: Layout) -> None:
    if out.dtype_name != source.dtype_name:
        swapped = [side for side in (source, out) if not getattr(side.dtype, "isnative", True)]
        raise TypeError(
            f"out: expected the source's dtype {source.dtype_name}, got {out.dtype_name}"
            + (f"; the byte order of {swapped[0].dtype_name} is not the card's" if swapped else "")
        )
    if out.shape != source.shape:
        raise ValueError(f"out: expected the source's shape {source.shape}, got {out.shape}")
    expected, got = source.order("source"), out.order("out")
    if got != expected:
        raise ValueError(
            f"out: expected the source's {_ORDER_NAMES[expected]} order, "
            f"got {_ORDER_NAMES[got]} order"
        )
    if not out.writable:
        raise ValueError("out: expected a writable array, got a read-only one")
    if is_tensor(out.owner) and out.owner.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            "out: expected a tensor that autograd does not follow, got one that requires grad; "
            "pass out.detach(), or copy under torch.no_grad()"
        )


def _copy(
    copy: Callable[[int, int, int, int], None], host: Layout, device: Layout, stream: object
) -> None:
    assert device.current_stream is not None
    handle = device.current_stream() if stream is None else _handle_of(stream)
    if size := host.size:
        copy(host.address, device.address, size, handle)


def _handle_of(stream: Any) -> int:
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        # It was an attribute before it became a method.
        _, stream = protocol() if callable(protocol) else protocol
    elif hasattr(stream, "cuda_stream"):
        stream = stream.cuda_stream
    elif hasattr(stream, "ptr") and hasattr(stream, "wait_event"):  # CuPy's memory has `ptr` too.
        stream = stream.ptr
    elif not isinstance(stream, numbers.Integral):
        raise TypeError(
            "stream: expected a PyTorch or CuPy stream, an object with __cuda_stream__ or a "
            f"handle as an integer, got {type(stream).__name__}"
        )
    return whole_number("stream", stream)


def _note_write(out: Any) -> None:
    """Lets autograd refuse a backward pass that saved the tensor's old values."""
    if is_tensor(out) and not out.is_inference():
        increment_version = getattr(sys.modules["torch"].autograd.graph, "increment_version", None)
        if increment_version is not None:  # From PyTorch 2.1 on.
            increment_version(out)
