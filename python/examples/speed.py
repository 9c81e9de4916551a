"""Sets pinlane beside the best other way to do each job, on this machine's GPU.

Every way is warm, and its figure is the best of several turns. Arguments pick jobs by name.
"""

import functools
import importlib
import importlib.util
import mmap
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import pinlane

Ways = dict[str, Callable[[], object]]

CANNOT_RUN_HERE = 77
KIB, MIB = 1 << 10, 1 << 20
LEVEL = 0.95
COUNTS = 160_000_000  # 640 MB of 32-bit counts.
FRAMES, FRAME_BYTES = 40, 32_000_000
LAYERS, WIDTH = 35, 1536  # 2 GB of 16-bit weights.
BATCH, STEPS = (256, 3, 224, 224), 12  # 154 MB of floats.
CUPY_BYTES = 128 * MIB


def optional(name: str) -> Any:
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


torch, cupy = optional("torch"), optional("cupy")


def compare(
    title: str, theirs: Ways, ours: Ways, target: float | None, calls: int = 1, turns: int = 7
) -> None:
    """Takes the ways in turn, so that a busy moment on the machine hits them all alike."""
    ways = theirs | ours
    best = dict.fromkeys(ways, float("inf"))
    for _ in range(turns):
        for name, way in ways.items():
            time.sleep(0.02)  # The last way's threads may still be spinning.
            way()
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                way()
            torch.cuda.synchronize()
            best[name] = min(best[name], (time.perf_counter() - start) / calls)
    rival, own = (min(names, key=best.__getitem__) for names in (theirs, ours))
    ratio = best[rival] / best[own]
    verdict = "" if target is None else f", {'met' if ratio >= target else 'MISSED'} ({target}x)"
    print(f"{title}: {ratio:.2f}x against {rival}{verdict}")
    for name, seconds in best.items():
        print(f"  {name:52}{seconds * 1e6:12.2f} us{best[rival] / seconds:7.2f}x", flush=True)
    # So that one job's idle memory does not crowd out the next one's.
    pinlane.wait()
    pinlane.trim()


def each(call: Callable[..., object], *arguments: Iterable[Any]) -> Callable[[], object]:
    return lambda: list(map(call, *arguments))


def uploads_into(sources: list[Any], outs: list[Any]) -> Ways:
    """The ways in which a NumPy array gets into a tensor without pinlane."""
    tensors = [torch.from_numpy(source) for source in sources]
    ways = {
        "torch, pageable": each(lambda x, out: out.copy_(x, non_blocking=True), tensors, outs),
        "torch, pin_memory() and non_blocking": each(
            lambda x, out: out.copy_(x.pin_memory(), non_blocking=True), tensors, outs
        ),
    }
    if cupy is not None:
        views = [cupy.from_dlpack(out) for out in outs]
        ways["cupy, set"] = each(lambda x, out: out.set(x), sources, views)
    return ways


def pageable() -> None:
    counts = np.arange(COUNTS, dtype=np.int32)
    on_card = pinlane.upload(torch.from_numpy(counts))
    ours: Ways = {"pinlane.upload": lambda: pinlane.upload(counts, on_card)}
    compare("Uploading 640 MB", uploads_into([counts], [on_card]), ours, None, turns=3)

    tensor = torch.empty(COUNTS, dtype=torch.int32, pin_memory=True)
    pinned, plain = pinlane.empty_like(counts), np.empty_like(counts)
    theirs: Ways = {"torch, into a pinned tensor": lambda: tensor.copy_(on_card)}
    ours = {
        "pinlane.download, into pinlane.empty": lambda: pinlane.download(on_card, pinned),
        "pinlane.download, into a pageable array": lambda: pinlane.download(on_card, plain),
    }
    compare("Reading 640 MB back", theirs, ours, None, turns=3)
    assert np.array_equal(pinned, counts) and np.array_equal(plain, counts)


def memmap() -> None:
    with tempfile.NamedTemporaryFile() as file:
        for number in range(FRAMES):
            np.full(FRAME_BYTES, number, np.uint8).tofile(file)
        frames = list(np.asarray(np.memmap(file.name, mode="r", shape=(FRAMES, FRAME_BYTES))))
        outs = list(torch.zeros(FRAMES, FRAME_BYTES, dtype=torch.uint8, device="cuda"))
        ours = {"pinlane.upload, frame by frame": each(pinlane.upload, frames, outs)}
        ours["pinlane.upload, frame by frame"]()
        assert [int(out[-1]) for out in outs] == list(range(FRAMES))
        compare("Streaming a 1.28 GB memmap", uploads_into(frames, outs), ours, 1.5, turns=3)


def checkpoint() -> None:
    shapes = [(WIDTH, WIDTH)] * 4 + [(WIDTH, 4 * WIDTH)] * 2 + [(WIDTH,)] * 8
    weights = {
        f"{layer}.{part}": torch.full(shape, layer, dtype=torch.bfloat16)
        for layer in range(LAYERS)
        for part, shape in enumerate(shapes)
    }
    with tempfile.TemporaryDirectory() as folder:
        path, title = Path(folder, "weights"), "Loading 2 GB of safetensors"
        if optional("safetensors") is None:
            print(f"{title}: skipped, since safetensors is not installed")
            title, load = "Loading 2 GB of tensors from a mapped file", plain_file(weights, path)
        else:
            files = importlib.import_module("safetensors.torch")
            files.save_file(weights, path)
            load = functools.partial(files.load_file, path)
        on_card = pinlane.upload(load())
        assert all(torch.equal(on_card[name].cpu(), weights[name]) for name in list(weights)[::37])
        del weights, on_card

        def one_by_one(send: Callable[[Any], object]) -> Callable[[], object]:
            return lambda: [send(tensor) for tensor in load().values()]

        theirs = {
            "torch, pageable": one_by_one(lambda x: x.cuda(non_blocking=True)),
            "torch, pin_memory() and non_blocking": one_by_one(
                lambda x: x.pin_memory().cuda(non_blocking=True)
            ),
        }
        ours = {"pinlane.upload, tensor by tensor": one_by_one(pinlane.upload)}
        compare(f"{title}, tensor by tensor", theirs, ours, 1.4, turns=3)
        del theirs["torch, pageable"]
        ours = {"pinlane.upload of the dict": lambda: pinlane.upload(load())}
        compare(f"{title}, as one pipeline", theirs, ours, 1.4, turns=3)


def plain_file(weights: dict[str, Any], path: Path) -> Callable[[], dict[str, Any]]:
    """Writes the tensors one after another, and gives what maps them again."""
    places = {}
    with path.open("wb") as file:
        for name, tensor in weights.items():
            places[name] = file.tell(), tensor.numel(), tensor.shape
            tensor.view(torch.int16).numpy().tofile(file)

    def load() -> dict[str, Any]:
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return {
            name: torch.frombuffer(mapped, dtype=torch.bfloat16, count=count, offset=at).view(shape)
            for name, (at, count, shape) in places.items()
        }

    return load


def training() -> None:
    batches, side = [torch.rand(BATCH) for _ in range(2)], torch.cuda.Stream()
    model = torch.nn.Linear(batches[0][0].numel(), 256, device="cuda")
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-6)

    def step(send: Callable[[Any], Any], on_side: bool) -> Callable[[], None]:
        def run() -> None:
            batches.reverse()
            main = torch.cuda.current_stream()
            with torch.cuda.stream(side if on_side else main):
                images = send(batches[0])
            if on_side:
                main.wait_stream(side)
                images.record_stream(main)
            optimiser.zero_grad()
            model(images.flatten(1)).square().mean().backward()
            optimiser.step()

        return run

    def steps(sends: dict[str, Callable[[Any], Any]]) -> Ways:
        places = {"": False, ", side stream": True}
        return {
            name + place: step(send, on_side)
            for name, send in sends.items()
            for place, on_side in places.items()
        }

    theirs = steps({"torch, pin_memory()": lambda x: x.pin_memory().cuda(non_blocking=True)})
    theirs["torch, pageable"] = step(lambda x: x.cuda(), on_side=False)
    ours = {
        "pinlane.upload": pinlane.upload,
        "pinlane.pin": lambda x: pinlane.pin(x).cuda(non_blocking=True),
    }
    compare("A training step with a 154 MB batch", theirs, steps(ours), 1.2, STEPS, turns=3)


def small() -> None:
    for name, size, count in [
        ("4 KiB", 4 * KIB, 1000),
        ("2 MiB", 2 * MIB, 50),
        ("8 MiB", 8 * MIB, 20),
    ]:
        sources = [np.full(size, number % 256, np.uint8) for number in range(count)]
        outs = [torch.empty(size, dtype=torch.uint8, device="cuda")] * count
        ours = {"pinlane.upload": each(pinlane.upload, sources, outs)}
        theirs = uploads_into(sources, outs)
        if cupy is not None:
            views = [cupy.from_dlpack(outs[0])] * count
            ours["pinlane.upload, into CuPy's array"] = each(pinlane.upload, sources, views)
        compare(f"{count} uploads of {name}", theirs, ours, LEVEL)


def cupy_hook() -> None:
    title, source = "cupy.asarray of 128 MiB", np.ones(CUPY_BYTES, np.uint8)
    if cupy is None:
        print(f"{title}: skipped, since CuPy is not installed")
        return

    def use_its_own() -> None:
        cupy.cuda.set_pinned_memory_allocator(cupy.get_default_pinned_memory_pool().malloc)

    def after(install: Callable[[], None]) -> Callable[[], object]:
        return lambda: (install(), cupy.asarray(source))

    theirs = {"CuPy's pinned pool": after(use_its_own)}
    compare(title, theirs, {"pinlane's": after(pinlane.install_cupy_allocator)}, LEVEL, calls=8)
    use_its_own()


def empty() -> None:
    stream = torch.cuda.Stream()

    def at(size: int) -> None:
        def theirs() -> Any:
            return torch.empty(size, dtype=torch.uint8, pin_memory=True)

        title, rival = f"Making and dropping {size // KIB} KiB", {"torch.empty, pinned": theirs}
        plain: Ways = {"pinlane.empty": lambda: pinlane.empty(size, np.uint8)}
        compare(title, rival, plain, LEVEL, calls=2000)
        named: Ways = {"pinlane.empty": lambda: pinlane.empty(size, np.uint8, stream=stream)}
        compare(f"{title} that name their stream", rival, named, LEVEL, calls=2000)
        if size >= 16 * MIB:
            rival = {"torch.empty, pinned": lambda: theirs().numpy().fill(1)}
            plain = {"pinlane.empty": lambda: pinlane.empty(size, np.uint8).fill(1)}
            compare(f"{title}, filled in between", rival, plain, LEVEL, calls=10)

    for size in (4 * KIB, 64 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB):
        at(size)


def main() -> int:
    jobs = {
        it.__name__: it for it in (pageable, memmap, checkpoint, training, small, cupy_hook, empty)
    }
    if unknown := set(sys.argv[1:]) - set(jobs):
        print(f"expected names among {', '.join(jobs)}, got {', '.join(unknown)}")
        return 2
    if torch is None or not torch.cuda.is_available():
        print("this example needs PyTorch and a GPU")
        return CANNOT_RUN_HERE
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    threads = torch.get_num_threads()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__} with {threads} threads")
    for name in sys.argv[1:] or jobs:
        jobs[name]()
    return 0


if __name__ == "__main__":
    sys.exit(main())
