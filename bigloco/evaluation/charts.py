"""Line charts as coordinates, which the report's template draws in SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigloco.evaluation.results import Interval

#: Where the plot lies in a chart's 400 × 260 view box.
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 392, 12, 214
_MARGIN = 14


class Point(NamedTuple):
    x: float
    y: float
    #: The half-width of y's interval.
    half: float = 0.0
    label: str = ""

    @staticmethod
    def of(x: float, interval: Interval) -> "Point":
        return Point(x, interval["mean"], min(interval["ci95"] or 0, interval["mean"]))


@dataclass(frozen=True)
class Chart:
    """Lines and ticks in the view box's own coordinates."""

    lines: dict[str, list[Point]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def levels(low: float, high: float) -> list[float]:
    """About five round numbers, none below 0, that span a range."""
    rough = (high - low or abs(high) or 1) / 5
    step = next(s for s in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if s >= rough)
    first = max(int(np.floor(low / step)), 0)
    return [float(step * n) for n in range(first, max(int(np.ceil(high / step)), first + 1) + 1)]


def chart(
    lines: Mapping[str, Sequence[Point]], ticks: Mapping[str, float], *, whole_axis: bool = False
) -> Chart:
    """The x axis spans the points or, with `whole_axis`, the ticks."""
    every = [point for points in lines.values() for point in points]
    heights = levels(min(p.y - p.half for p in every), max(p.y + p.half for p in every))
    xs = list(ticks.values()) if whole_axis else [point.x for point in every]
    x_range = (min(xs) - 1e-9, max(xs) + 1e-9)

    def across(x: float) -> float:
        return round(float(np.interp(x, x_range, (_LEFT + _MARGIN, _RIGHT - _MARGIN))), 1)

    def up(y: float) -> float:
        return round(float(np.interp(y, (heights[0], heights[-1]), (_BOTTOM, _TOP))), 1)

    def placed(points: Sequence[Point]) -> list[Point]:
        result, labelled = [], (-np.inf, -np.inf)
        for x, y, half, label in points:
            at = (across(x), up(y))
            # A label that would lie on the one before it is dropped.
            is_clear = abs(at[0] - labelled[0]) > 22 or abs(at[1] - labelled[1]) > 13
            labelled = at if is_clear else labelled
            result.append(Point(*at, round(at[1] - up(y + half), 1), label * is_clear))
        return result

    return Chart(
        {name: placed(points) for name, points in lines.items()},
        [(across(x), label) for label, x in ticks.items() if x_range[0] <= x <= x_range[1]],
        [(up(height), f"{height:.4g}") for height in heights],
    )
