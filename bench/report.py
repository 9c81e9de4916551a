#!/usr/bin/env python3
"""Prints a summary of the suite's JSON lines, and can write its tables and chart into the docs."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import chart
import targets
from results import GUARANTEES, Figure, Results, duration, size

BEGIN, END = (
    "<!-- begin: written by bench/report.py -->",
    "<!-- end: written by bench/report.py -->",
)
GENERATED = (
    "`bench/report.py` writes this page. [Benchmarks](benchmarks.md) describes the workloads."
)
SIMULATED = "This ran on the simulated driver, so its times mean nothing."


def verdict(row: targets.Row) -> str:
    return "–" if row.met is None else "met" if row.met else "missed"


def cells(figure: Figure) -> list[str]:
    values = figure.values
    times = [duration(values.get(name)) for name in ("ns", "p99_ns")]
    return [
        figure.workload,
        figure.contender,
        figure.guarantee,
        *times,
        size(values.get("peak_bytes")),
    ]


def all_figures(results: Results) -> list[Figure]:
    def order(figure: Figure) -> tuple[str, float]:
        return figure.guarantee, figure.values.get("ns", 0)

    return [f for workload in results.workloads() for f in sorted(results.of(workload), key=order)]


def skips(results: Results) -> list[str]:
    return [f"{who}{' in ' * bool(work)}{work}: {why}" for who, work, why in results.skipped]


def listing(results: Results) -> str:
    """Every figure: the time, its range over the repeats, the p99 and the peak footprint."""
    lines = []
    for figure in all_figures(results):
        workload, contender, _, time, p99, peak = cells(figure)
        spread = "..".join(duration(figure.values.get(n)) for n in ("fastest_ns", "slowest_ns"))
        lines.append(f"{workload} {contender}: {time} ({spread}) p99 {p99}, {peak}")
    return SIMULATED if results.simulated else "\n".join(lines)


def summary(results: Results) -> str:
    """One line for each row that has something to compare with."""
    lines = [f"SKIPPED {skip[:240]}" for skip in skips(results)]
    if results.simulated:
        return "\n".join([*lines, SIMULATED])
    rows = [row for each in targets.SECTIONS for row in each.rows(results) if row.measured != "–"]
    for row in rows:
        mark = "-" if row.met is None else "ok" if row.met else "MISS"
        work, against = row.work.replace("`", ""), row.against.replace("a tenth as many: ", "")
        lines.append(f"{mark} {work}: {row.measured} ({row.target}) {row.ours} | {against}")
    met, missed = (sum(row.met is outcome for row in rows) for outcome in (True, False))
    return "\n".join([*lines, f"{met} met, {missed} missed on {'; '.join(results.machines)}"])


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def profiles(results: Results) -> Iterator[list[str]]:
    """How the time of each of pinlane's calls divides."""
    for call in targets.CALLS:
        for workload, title in targets.PROFILED.items():
            ours = results.get(f"{call.memory}-{workload}", call.contender)
            if ours and "driver_share" in ours.values:
                shares = [ours.values[f"{name}_share"] for name in ("driver", "libc", "waiting")]
                percentages = (f"{share:.0%}" for share in (*shares, 1 - sum(shares)))
                yield [f"{call.title}: {title}", duration(ours.ns), *percentages]


def provenance(results: Results) -> str:
    runs = "in one run" if results.runs == 1 else f"over {results.runs} runs"
    return (
        f"Measured by `cargo xtask bench` {runs}: {'; '.join(sorted(results.machines))}. "
        f'"Level" is {targets.LEVEL}× or better.'
    )


def comparison(rows: Iterable[targets.Row]) -> str:
    lines = [
        [row.work, row.ours, row.against, row.measured, row.target, verdict(row)] for row in rows
    ]
    heading = ["Work", "pinlane", "Against", "Measured", "Target", "Result"]
    return table(heading, lines) if lines else ""


def is_lost(row: targets.Row) -> bool:
    """Whether it misses its target, or has none and is slower than the peer."""
    if row.met is None:
        return row.speedup is not None and row.speedup < targets.LEVEL
    return not row.met


def overview(results: Results, chart_name: str) -> str:
    """The chart, and the rows that pinlane loses."""
    # The page on device memory has these, in a table that is easier to read.
    sections = [each for each in targets.SECTIONS if each.rows is not targets.footprints]
    rows = (row for section in sections for row in section.rows(results))
    parts = [
        provenance(results),
        f"![pinlane's speed over its peers']({chart_name})",
        "These rows miss their target, or have no target and are slower than the peer:",
        comparison(filter(is_lost, rows)) or "There are none.",
    ]
    return "\n\n".join(parts)


def full_results(results: Results) -> str:
    parts = ["# Benchmark results", GENERATED, provenance(results)]
    for section in targets.SECTIONS:
        parts += [f"## {section.title}", section.about]
        parts += [comparison(section.rows(results)) or "Not measured."]
    if rows := list(profiles(results)):
        parts += [
            "## Where the time goes",
            "Shares of a sampling profile. The C library does locking, allocation and thread-local look-ups for both the driver and pinlane. Waiting is a spin or a system call.",
            table(["Work", "Time", "Driver", "C library", "Waiting", "pinlane and the loop"], rows),
        ]
    if results.skipped:
        parts += ["## Skipped", "\n".join(f"- {skip}" for skip in skips(results))]
    columns = ["Workload", "Contender", "Guarantee", "Time", "p99", "Peak footprint"]
    parts += [
        "## Every figure",
        table(["Guarantee", "Meaning"], GUARANTEES.items()),
        table(columns, map(cells, all_figures(results))),
    ]
    return "\n\n".join(parts) + "\n"


def write_page(results: Results, page: Path) -> None:
    """Rewrites what lies between the markers, and the chart and the full results beside the page.

    A page that has no markers gets them at its end.
    """
    old = page.read_text() if page.exists() else "# Performance\n"
    before, begun, rest = old.partition(BEGIN)
    _, ended, after = rest.partition(END)
    if begun and not ended:
        sys.exit(f"{page} has no `{END}` after its `{BEGIN}`; add it")
    if not begun:
        before, after = before + "\n", "\n"
    picture = page.with_suffix(".svg")
    picture.write_text(chart.draw([*targets.warm_calls(results), *targets.growth(results)]))
    page.write_text(f"{before}{BEGIN}\n\n{overview(results, picture.name)}\n\n{END}{after}")
    page.with_stem(f"{page.stem}-results").write_text(full_results(results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="later files replace earlier figures")
    parser.add_argument("--page", type=Path, help="the page to rewrite: docs/performance.md")
    parser.add_argument("--all-figures", action="store_true", help="list every measurement too")
    options = parser.parse_args()
    try:
        results = Results.read(options.files)
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"cannot read the suite's JSON lines: {error!r}")
    if options.page:
        if results.simulated or not results.figures:
            sys.exit(SIMULATED if results.simulated else "there are no figures to write")
        write_page(results, options.page)
    if options.all_figures:
        print(listing(results))
    print(summary(results))


if __name__ == "__main__":
    main()
