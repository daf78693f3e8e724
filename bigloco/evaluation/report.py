"""The evaluation as one self-contained web page."""

from collections.abc import Mapping
from importlib.resources import files
from math import log

import jinja2

from bigloco.evaluation.charts import Chart, Point, chart, levels
from bigloco.evaluation.examples import Example
from bigloco.evaluation.judging import COVERAGE, LIKE_GROUPS
from bigloco.evaluation.results import Evaluation, MethodResult, RankCurve, VarietyCurve
from bigloco.evaluation.summary import percent, spelled
from bigloco.store.facts import StoreFacts

#: Variety changes the top ten, so its price is measured there.
_VARIETY_METRIC = "ndcg@10"


def _by_likes(methods: Mapping[str, MethodResult]) -> Chart:
    lines = {
        name: [
            Point.of(number, interval)
            for number, group in enumerate(method["by_likes"].values())
            if (interval := group["map@100"])
        ]
        for name, method in methods.items()
    }
    return chart(lines, {label: number for number, label in enumerate(LIKE_GROUPS)})


def _by_history(methods: Mapping[str, MethodResult], metric: str) -> Chart:
    lines = {
        name: [Point.of(int(k), at["metrics"][metric]) for k, at in method["by_history"].items()]
        for name, method in methods.items()
    }
    return chart(lines, {str(point.x): point.x for point in next(iter(lines.values()))})


def _by_rank(curve: RankCurve) -> dict[str, Chart]:
    ticks = {str(rank): log(rank) for rank in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000)}
    scores = list(map(Point.of, map(log, curve["ranks"]), curve["map@100"]))
    spectrum = [Point(log(n), value) for n, value in enumerate(curve["singular_values"] or [], 1)]
    lines = {"rank": scores, "spectrum": spectrum} if spectrum else {}
    return {name: chart({curve["method"]: points}, ticks) for name, points in lines.items()}


def _by_variety(curve: VarietyCurve, baseline: str) -> Chart:
    def point(metrics: dict[str, float], label: str) -> Point:
        return Point(metrics[COVERAGE], metrics[_VARIETY_METRIC], label=label)

    lines = {
        curve["method"]: [point(one["metrics"], f"{one['variety']:g}") for one in curve["points"]],
        baseline: [point(curve["baseline"], "")],
    }
    widest = max(point.x for points in lines.values() for point in points)
    return chart(lines, {f"{100 * x:.3g}%": x for x in levels(0, widest)}, whole_axis=True)


def _bars(methods: Mapping[str, MethodResult]) -> dict[str, list[float]]:
    """For each lift with an interval: where 0, its low end, it, and its high end lie, in %."""
    lifts = {
        name: [0.0, lift["low"], lift["mean"], lift["high"]]
        for name, method in methods.items()
        if (lift := method["lift"])
        if lift["low"] is not None and lift["mean"] is not None and lift["high"] is not None
    }
    every = [0.0, *(value for values in lifts.values() for value in values)]
    low, span = min(every), max(every) - min(every) or 1
    return {
        name: [round(4 + 92 * (value - low) / span, 1) for value in values]
        for name, values in lifts.items()
    }


def render(result: Evaluation, store: StoreFacts, examples: list[Example]) -> str:
    """Every value is escaped, and the page's own policy bars scripts and requests."""
    baseline, metric = result["baseline"]["name"], result["metric"]
    everyone: dict[str, MethodResult] = {**result["methods"], baseline: result["baseline"]}
    methods = dict(sorted(everyone.items(), key=lambda pair: -pair[1]["metrics"][metric]["mean"]))
    charts = {"likes": _by_likes(methods)} if store.likes else {}
    if result["split"] == "history":
        charts["history"] = _by_history(methods, metric)
    if ranks := result.get("rank_curve"):
        charts |= _by_rank(ranks)
    if variety := result.get("variety_curve"):
        charts["variety"] = _by_variety(variety, baseline)
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"spelled": spelled, "percent": percent, "count": "{:,}".format}
    page = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    return page.render(
        result=result,
        store=store,
        name=result["store"].rpartition("/")[2],
        methods=methods,
        baseline=baseline,
        bars=_bars(methods),
        charts=charts,
        examples=examples,
    )
