"""Where an array's bytes are, whichever library made it. No framework is ever imported."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Order = Literal["C", "F"]


@dataclass(slots=True)
class Layout:
    owner: Any
    """Keeps the bytes where they are."""
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any] | str
    """A name for PyTorch's, since NumPy lacks some of them."""
    item_bytes: int
    writable: bool
    current_stream: Callable[[], int] | None = None
    """Gives the stream that its library would use now. None for an array on the host."""

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.item_bytes

    @property
    def dtype_name(self) -> str:
        return _name_of(self.dtype)

    def has_order(self, order: Order) -> bool:
        axes = list(zip(self.shape, self.strides, strict=True))
        step = self.item_bytes
        for length, stride in reversed(axes) if order == "C" else axes:
            if length != 1 and stride != step:
                return 0 in self.shape
            step *= length
        return True

    def order(self, name: str) -> Order:
        """The order of a contiguous array; "C" if it has both."""
        if self.has_order("C"):
            return "C"
        if self.has_order("F"):
            return "F"
        raise ValueError(
            f"{name}: expected a contiguous array, in C or Fortran order, got shape {self.shape} "
            f"with strides of {self.strides} bytes; make a contiguous copy"
        )

    def numpy_dtype(self, advice: str) -> np.dtype[Any]:
        try:
            return np.dtype(self.dtype)
        except TypeError:
            raise TypeError(
                f"expected a dtype that NumPy has, got {self.dtype}; {advice}"
            ) from None


def layout_of(name: str, array: Any) -> Layout:
    """Describes an array on the host or on a card."""
    if isinstance(array, np.ndarray):
        return _of_numpy(name, array)
    if is_tensor(array):
        return _of_torch(name, array)
    if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return _of_cupy(array)
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is not None:
        return _of_cuda_interface(name, array, interface)
    try:
        view = memoryview(array)
    except TypeError:
        raise TypeError(
            f"{name}: expected an array, a tensor or an object with a buffer, "
            f"got {type(array).__name__}"
        ) from None
    # The array holds the view, and a buffer that is being viewed cannot be resized or closed.
    return _of_numpy(name, np.asarray(view))


def host_layout_of(name: str, array: Any) -> Layout:
    layout = layout_of(name, array)
    if layout.current_stream is not None:
        raise TypeError(f"{name}: expected an array on the host, got one on a card")
    return layout


def is_tensor(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


@functools.lru_cache(256)  # NumPy takes microseconds to name a dtype.
def _name_of(dtype: np.dtype[Any] | str) -> str:
    return str(dtype)


def _of_numpy(name: str, array: NDArray[Any]) -> Layout:
    if array.dtype.hasobject:
        raise TypeError(f"{name}: expected a dtype that holds no Python objects, got {array.dtype}")
    if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError(
            f"{name}: expected an array without a mask, got a masked one; pass its data"
        )
    address, writable = array.ctypes.data, array.flags.writeable
    return Layout(array, address, array.shape, array.strides, array.dtype, array.itemsize, writable)


def _of_torch(name: str, tensor: Any) -> Layout:
    torch, device = sys.modules["torch"], tensor.device
    if tensor.layout != torch.strided or tensor.is_quantized or device.type not in ("cpu", "cuda"):
        raise TypeError(
            f"{name}: expected a plain dense tensor on 'cpu' or 'cuda', "
            f"got {tensor.layout} of {tensor.dtype} on '{device}'"
        )
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(
            f"{name}: expected a tensor whose memory holds its values, got a lazily conjugated "
            "or negated view; call resolve_conj() and resolve_neg()"
        )
    item_bytes = tensor.element_size()
    strides = tuple(stride * item_bytes for stride in tensor.stride())
    dtype = str(tensor.dtype).removeprefix("torch.")
    layout = Layout(
        tensor, tensor.data_ptr(), tuple(tensor.shape), strides, dtype, item_bytes, True
    )
    if device.type == "cuda":
        layout.current_stream = lambda: torch.cuda.current_stream(device).cuda_stream
    return layout


def _of_cupy(array: Any) -> Layout:
    # Its `__cuda_array_interface__` names the stream of the current card, not of the array's.
    def current_stream() -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)

    shape, strides, dtype = array.shape, array.strides, array.dtype
    return Layout(
        array, array.data.ptr, shape, strides, dtype, dtype.itemsize, True, current_stream
    )


def _of_cuda_interface(name: str, array: object, interface: dict[str, Any]) -> Layout:
    if interface.get("mask") is not None:
        raise TypeError(f"{name}: expected an array without a mask, got a masked one")
    dtype = np.dtype(interface["typestr"])
    fields = interface.get("descr")
    if dtype.kind == "V" and fields and any(field[0] for field in fields):
        dtype = np.dtype(fields)
    (address, read_only), shape = interface["data"], tuple(interface["shape"])
    strides = tuple(interface.get("strides") or _c_strides(shape, dtype.itemsize))
    stream = interface.get("stream") or 0
    return Layout(
        array, address, shape, strides, dtype, dtype.itemsize, not read_only, lambda: stream
    )


def _c_strides(shape: Sequence[int], item_bytes: int) -> list[int]:
    return [item_bytes * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
