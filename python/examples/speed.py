"""Sets pinlane beside PyTorch on this machine's GPU. Each figure is the best of several runs."""

import sys
import time
import timeit
from collections.abc import Callable

import numpy as np

import pinlane

try:
    import torch
except ImportError:
    torch = None

CANNOT_RUN_HERE = 77
COUNTS = 160_000_000  # 640 MB of 32-bit counts.


def compare(title: str, ways: dict[str, Callable[[], object]], rounds: int = 7) -> None:
    """Takes the ways in turn, so that a busy moment on the machine hits them all alike."""
    best = dict.fromkeys(ways, float("inf"))
    for _ in range(rounds):
        for name, way in ways.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            way()
            torch.cuda.synchronize()
            best[name] = min(best[name], time.perf_counter() - start)
    baseline = next(iter(best.values()))
    print(title)
    for name, seconds in best.items():
        rate = 4 * COUNTS / seconds / 1e9
        print(f"  {name:42}{seconds * 1e3:7.1f} ms{rate:7.1f} GB/s{baseline / seconds:7.2f}x")


def upload(counts: np.ndarray) -> None:
    def ours() -> object:
        return pinlane.upload(counts, torch.empty(COUNTS, dtype=torch.int32, device="cuda"))

    # Checked first, while the card holds no copy of the counts for `torch.empty` to find.
    assert np.array_equal(ours().cpu().numpy(), counts)
    ways = {
        "torch.from_numpy(a).cuda()": lambda: torch.from_numpy(counts).cuda(),
        "pinlane.upload": ours,
    }
    compare("Uploading 640 MB of pageable memory", ways)


def read_back(counts: np.ndarray) -> None:
    histogram = torch.from_numpy(counts).cuda()
    theirs = torch.empty(COUNTS, dtype=torch.int32, pin_memory=True)
    pinned, pageable = pinlane.empty_like(counts), np.empty_like(counts)
    ways = {
        "torch, into its pinned tensor": lambda: theirs.copy_(histogram),
        "pinlane.download, into pinlane.empty": lambda: pinlane.download(histogram, out=pinned),
        "pinlane.download, into a pageable array": lambda: pinlane.download(histogram, pageable),
        "torch, histogram.cpu()": histogram.cpu,
    }
    compare("Reading 640 MB back", ways)
    assert np.array_equal(pinned, counts) and np.array_equal(pageable, counts)


def allocate(calls: int = 2_000, rounds: int = 30) -> None:
    print("Making and dropping a pinned array: torch.empty(pin_memory=True), pinlane.empty")
    statements = [
        "torch.empty(n, dtype=torch.float32, pin_memory=True)",
        "pinlane.empty(n, np.float32)",
    ]
    for kib in (4, 64, 1024, 16384):
        names = {"n": kib * 256, "torch": torch, "pinlane": pinlane, "np": np}
        timers = [timeit.Timer(statement, globals=names) for statement in statements]
        # They take turns, since a shared host's speed drifts.
        times = [[timer.timeit(calls) for timer in timers] for _ in range(rounds)]
        theirs, ours = (min(each) / calls * 1e9 for each in zip(*times, strict=True))
        print(f"  {kib:6} KiB{theirs:9.0f} ns{ours:9.0f} ns{theirs / ours:7.2f}x")


def main() -> int:
    if torch is None or not torch.cuda.is_available():
        print("this example needs PyTorch and a GPU")
        return CANNOT_RUN_HERE
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    counts = np.arange(COUNTS, dtype=np.int32)
    upload(counts)
    read_back(counts)
    allocate()
    return 0


if __name__ == "__main__":
    sys.exit(main())
