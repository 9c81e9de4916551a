"""Pinned and registered NumPy arrays that PyTorch and CuPy copy at full speed.

    histogram = pinlane.empty(on_card.shape, numpy.uint32)  # pinned, from a pool
    pinlane.download(on_card, out=histogram)
    pinlane.upload(pageable, out=on_card)                   # staged by several threads
    with pinlane.register(frames):                          # pinned where it is
        ...

Nothing is converted or copied unasked. Importing the package does not start CUDA.
"""

from ._arrays import empty_like, install_cupy_allocator, is_pinned
from ._copy import download, upload
from ._native import VERSION as _VERSION
from ._native import (
    Error,
    PlanError,
    UnsupportedError,
    collect,
    empty,
    is_capture_safe,
    set_capture_safe,
    zeros,
)
from ._planner import CardBudget, CardPlan, Plan, Resident, Slot, Usage, card_budgets, plan
from ._pool import Config, Stats, config, configure, prewarm, stats, trim
from ._registration import Registration, register

__version__ = _VERSION

__all__ = [
    "CardBudget",
    "CardPlan",
    "Config",
    "Error",
    "Plan",
    "PlanError",
    "Registration",
    "Resident",
    "Slot",
    "Stats",
    "UnsupportedError",
    "Usage",
    "card_budgets",
    "collect",
    "config",
    "configure",
    "download",
    "empty",
    "empty_like",
    "install_cupy_allocator",
    "is_capture_safe",
    "is_pinned",
    "plan",
    "prewarm",
    "register",
    "set_capture_safe",
    "stats",
    "trim",
    "upload",
    "zeros",
]
