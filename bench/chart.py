"""A bar chart of speed-ups, on a logarithmic axis, as SVG."""

import math
from html import escape

from results import number
from targets import Row

WIDTH, LEFT, RIGHT, TOP, PITCH = 860, 290, 110, 56, 24
MET, MISSED, INK, GRID = "#1f6fb5", "#d1621b", "#222222", "#dddddd"


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def upright(x: float, top: float, bottom: float, colour: str, width: int = 1) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def draw(rows: list[Row]) -> str:
    bars = [(row, row.speedup, row.goal) for row in rows if row.speedup and row.goal]
    values = [1.0, 10.0, *(value for _, speedup, goal in bars for value in (speedup, goal))]
    low, high = math.log10(min(values)) - 0.1, math.log10(max(values)) + 0.1
    bottom = TOP + PITCH * len(bars)

    def x_of(ratio: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * (math.log10(ratio) - low) / (high - low)

    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH / 2, 22, "How many times faster pinlane is than its peer", "middle"),
        text(WIDTH / 2, 42, "Black marks are the targets. Left of 1× it is slower.", "middle"),
    ]
    for power in range(math.ceil(low), math.floor(high) + 1):
        x = x_of(10**power)
        shapes += [upright(x, TOP, bottom, GRID), text(x, bottom + 18, f"{10**power:g}×", "middle")]
    for index, (row, speedup, goal) in enumerate(bars):
        y = TOP + PITCH * index
        start, end = sorted((x_of(1), x_of(speedup)))
        label = f"{number(speedup)}×{'' if row.met else ', missed'}"
        shapes += [
            text(LEFT - 10, y + 16, row.work.replace("`", ""), "end"),
            (
                f'<rect x="{start:.1f}" y="{y + 5}" width="{max(end - start, 1):.1f}" height="14" '
                f'fill="{MET if row.met else MISSED}"/>'
            ),
            upright(x_of(goal), y + 2, y + 22, INK, 2),
            text(max(end, x_of(goal)) + 8, y + 16, label),
        ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" '
        f'font-family="sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join([opening, *shapes, "</svg>", ""])
