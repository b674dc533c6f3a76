# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Draws ratios as bars that start at 1, on a logarithmic scale."""

import math
from html import escape
from typing import NamedTuple

WIDTH, LABELS, MARGIN, TOP, PITCH = 860, 330, 50, 70, 15
TICKS = (0.001, 0.01, 0.1, 1, 10, 100)
WIN, LOSS = "#0072b2", "#d55e00"


class Bar(NamedTuple):
    title: str
    detail: str
    ratio: float
    target: float | None = None


def place(ratio: float) -> float:
    """A bar that would leave the scale stops at its end."""
    low, high = TICKS[0], TICKS[-1]
    share = math.log(min(max(ratio, low), high) / low) / math.log(high / low)
    return round(LABELS + MARGIN + share * (WIDTH - LABELS - 2 * MARGIN), 1)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(words)}</text>'


def draw(bar: Bar, y: int) -> list[str]:
    left, right = sorted((place(1), place(bar.ratio)))
    width = max(right - left, 1)
    colour = WIN if bar.ratio <= (bar.target or 1) else LOSS
    parts = [
        text(8, y + 10, bar.title),
        text(LABELS, y + 10, bar.detail, "end"),
        f'<rect x="{left:g}" y="{y}" width="{width:g}" height="12" fill="{colour}"/>',
        text(right + 6, y + 10, f"{bar.ratio:.3g}" + " (behind)" * (colour == LOSS)),
    ]
    if bar.target:
        parts.append(f'<rect x="{place(bar.target) - 1:g}" y="{y - 1}" width="2" height="14"/>')
    return parts


def svg(bars: list[Bar]) -> str:
    bottom = TOP + PITCH * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}"'
        f' width="{WIDTH}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(8, 18, "Our cost over the peer's, on device models. Left of 1 is better."),
        text(8, 35, "A black mark is the target. Orange misses it or, where there is none, loses."),
    ]
    for tick in TICKS:
        parts.append(f'<path d="M{place(tick):g} {TOP - 5}V{bottom}" stroke="#ccc"/>')
        parts.append(text(place(tick), TOP - 10, f"{tick:g}", "middle"))
    for number, bar in enumerate(bars):
        parts += draw(bar, TOP + PITCH * number)
    return "\n".join([*parts, "</svg>\n"])
