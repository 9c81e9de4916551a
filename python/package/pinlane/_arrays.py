"""Pinned arrays, beyond the native `empty` and `zeros`."""

import importlib
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._layout import Order, host_layout_of, layout_of

_Scalar = TypeVar("_Scalar", bound=np.generic)


@overload
def empty_like(
    prototype: NDArray[_Scalar], dtype: None = None, order: Order | None = None
) -> NDArray[_Scalar]: ...
@overload
def empty_like(
    prototype: object, dtype: DTypeLike | None = None, order: Order | None = None
) -> NDArray[Any]: ...
def empty_like(
    prototype: object, dtype: DTypeLike | None = None, order: Order | None = None
) -> NDArray[Any]:
    """A new pinned array with the shape and dtype of `prototype`, which may be on a card.

    It is in Fortran order if the prototype is, and otherwise in C order.
    """
    if type(prototype) is np.ndarray:
        shape, is_fortran = prototype.shape, prototype.flags.fnc
        dtype = prototype.dtype if dtype is None else dtype
    else:
        layout = layout_of("prototype", prototype)
        shape, is_fortran = layout.shape, layout.has_order("F") and not layout.has_order("C")
        dtype = layout.numpy_dtype("give a dtype") if dtype is None else dtype
    return _native.empty(shape, dtype, order or ("F" if is_fortran else "C"))


def is_pinned(array: object) -> bool:
    """Whether all of a host array lies in one piece of pinned memory, whoever pinned it."""
    layout = host_layout_of("array", array)
    if layout.size == 0:
        return False
    reaches = [(n - 1) * stride for n, stride in zip(layout.shape, layout.strides, strict=True)]
    first = layout.address + sum(reach for reach in reaches if reach < 0)
    return _native.is_pinned(first, sum(map(abs, reaches)) + layout.item_bytes)


def install_cupy_allocator() -> None:
    """Makes the pool CuPy's pinned allocator. This imports CuPy."""
    cuda = importlib.import_module("cupy").cuda
    cuda.set_pinned_memory_allocator(lambda size: cuda.PinnedMemoryPointer(_native.Buffer(size), 0))
