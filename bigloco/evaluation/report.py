"""The evaluation as one self-contained web page."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from bigloco.evaluation.judging import LIKE_GROUPS, MAP

#: Where the plot lies in a chart's 520 × 300 view box.
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 500, 14, 252
#: A point is its x, its y, and the half-width of y's interval.
Points = list[tuple[float, float, float]]


@dataclass(frozen=True)
class Chart:
    """Lines and ticks in the view box's own coordinates."""

    lines: dict[str, Points]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def _chart(lines: dict[str, Points], ticks: dict[str, float]) -> Chart:
    every = np.array([point for points in lines.values() for point in points])
    low, high = (every[:, 1] - every[:, 2]).min(), (every[:, 1] + every[:, 2]).max()
    rough = (high - low or abs(high) or 1) / 5
    step = next(s for s in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if s >= rough)
    levels = step * np.arange(max(np.floor(low / step), 0), np.floor(high / step) + 2)
    x_range, y_range = (every[:, 0].min() - 1e-9, every[:, 0].max() + 1e-9), (levels[0], levels[-1])

    def across(x: float) -> float:
        return round(float(np.interp(x, x_range, (_LEFT + 14, _RIGHT - 6))), 1)

    def up(y: float) -> float:
        return round(float(np.interp(y, y_range, (_BOTTOM, _TOP))), 1)

    return Chart(
        {
            name: [(across(x), up(y), up(y) - up(y + half)) for x, y, half in points]
            for name, points in lines.items()
        },
        [(across(x), label) for label, x in ticks.items() if x_range[0] <= x <= x_range[1]],
        [(up(level), f"{level:.4g}") for level in levels],
    )


def _point(x: float, interval: dict[str, Any]) -> tuple[float, float, float]:
    return x, interval["mean"], min(interval["ci95"] or 0, interval["mean"])


def render(result: dict[str, Any], store: dict[str, Any]) -> str:
    curve, methods = result["rank_curve"], result["methods"]
    decades = {str(rank): np.log(rank) for rank in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000)}
    by_likes = {
        name: [
            _point(n, group[MAP])
            for n, group in enumerate(method["by_likes"].values())
            if group["users"]
        ]
        for name, method in methods.items()
    }
    charts = {"likes": _chart(by_likes, {label: n for n, label in enumerate(LIKE_GROUPS)})}
    if curve and curve["singular_values"]:
        scores = zip(curve["ranks"], curve[MAP], strict=True)
        by_rank = [_point(np.log(rank), score) for rank, score in scores]
        spectrum = [(np.log(n), value, 0.0) for n, value in enumerate(curve["singular_values"], 1)]
        charts["rank"] = _chart({curve["method"]: by_rank}, decades)
        charts["spectrum"] = _chart({curve["method"]: spectrum}, decades)
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    )
    ranked = sorted(methods.items(), key=lambda pair: -pair[1]["metrics"][MAP]["mean"])
    name = result["store"].rpartition("/")[2]
    return template.render(
        result=result, store=store, name=name, ranked=ranked, charts=charts, MAP=MAP
    )
