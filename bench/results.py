"""The suite's JSON lines, read back."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

GUARANTEES = {
    "idle": "pinned memory; the caller vouches that the GPU has done with it",
    "fenced": "pinned memory, reused only after the GPU has done with it",
    "own stream": "device memory, reused only on the stream that took it, which must live on",
    "stream-ordered": "device memory, reused in stream order on any stream",
    "pageable": "ordinary memory",
}


@dataclass
class Figure:
    """What one contender did on one workload."""

    workload: str
    contender: str
    guarantee: str
    values: dict[str, float]

    @property
    def ns(self) -> float:
        return self.values["ns"]

    @property
    def is_ours(self) -> bool:
        return self.contender.startswith("pinlane")


@dataclass
class Results:
    figures: dict[tuple[str, str], Figure] = field(default_factory=dict)
    skipped: list[tuple[str, str, str]] = field(default_factory=list)  # Who, in what, and why.
    machines: set[str] = field(default_factory=set)
    cores: int = 1
    simulated: bool = False
    runs: int = 0

    @classmethod
    def read(cls, files: Iterable[Path]) -> "Results":
        """A later file's figures replace an earlier one's."""
        results = cls()
        for file in files:
            results.runs += 1
            for line in map(json.loads, file.read_text().splitlines()):
                if "card" in line:
                    results.machines.add("{card}, CUDA {cuda} driver, {cores} cores".format(**line))
                    results.cores = line["cores"]
                    results.simulated |= line["simulated"]
                elif "skipped" in line:
                    who, workload = line.get("contender") or line["peer"], line.get("workload", "")
                    results.figures.pop((workload, who), None)
                    results.skipped.append((who, workload, " ".join(line["skipped"].split())))
                else:
                    workload, who = line.pop("workload"), line.pop("contender")
                    figure = Figure(workload, who, line.pop("guarantee"), line)
                    results.figures[workload, who] = figure
        results.skipped = [s for s in results.skipped if (s[1], s[0]) not in results.figures]
        return results

    def get(self, workload: str, contender: str) -> Figure | None:
        return self.figures.get((workload, contender))

    def of(self, workload: str) -> list[Figure]:
        return [figure for figure in self.figures.values() if figure.workload == workload]

    def workloads(self) -> list[str]:
        return list(dict.fromkeys(workload for workload, _ in self.figures))


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def duration(ns: float | None) -> str:
    if ns is None:
        return "–"
    scale, unit = (1e6, "ms") if ns >= 1e6 else (1e3, "µs") if ns >= 1e3 else (1, "ns")
    return f"{number(ns / scale)} {unit}"


def size(count: float | None) -> str:
    if count is None:
        return "–"
    return f"{number(count / 2**20)} MiB" if count >= 2**20 else f"{number(count / 2**10)} KiB"
