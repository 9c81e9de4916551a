"""Sizes and counts as callers write them."""

import operator
from typing import SupportsIndex, TypeAlias

from . import _native

Size: TypeAlias = SupportsIndex | str
"""A number of bytes, or text such as "512 MiB" or "2.02 GB"."""


def size_in_bytes(name: str, size: Size) -> int:
    if isinstance(size, str):
        return _native.parse_size(size)
    return whole_number(name, size, "a whole number of bytes, or text such as '2 GiB'")


def whole_number(name: str, number: SupportsIndex, expected: str = "a whole number") -> int:
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"{name}: expected {expected}, got {number!r}")
    value = operator.index(number)
    if not 0 <= value < 1 << 64:
        raise ValueError(f"{name}: expected a number from 0 to 2**64 - 1, got {value}")
    return value
