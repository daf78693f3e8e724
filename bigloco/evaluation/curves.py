"""Test accuracy against rank and against variety. They are for display, and feed no choice."""

from dataclasses import replace

from bigloco.configs.option import Config
from bigloco.evaluation.judging import COVERAGE, MAP, Judge, ModelRanker
from bigloco.evaluation.results import RankCurve, VarietyCurve
from bigloco.evaluation.splits import Fold
from bigloco.evaluation.statistics import Mean
from bigloco.methods.cold.loco import Loco
from bigloco.methods.warm.svd import TruncatedSvd
from bigloco.model.facts import Settings
from bigloco.runtime.executor import Runtime
from bigloco.training.axes import RANKS
from bigloco.training.data import Sample
from bigloco.training.method import Method
from bigloco.training.request import Request
from bigloco.training.trials import precision_of
from bigloco.training.tuning import ceilings_of

VARIETIES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
_VARIETY_BATCHES = 2


def rank_curve(fold: Fold, chosen: dict[str, Settings]) -> RankCurve:
    """One SVD, of the likes for new users and otherwise of the purchases, serves every rank."""
    is_cold = fold.held_out.purchases is None and fold.held_out.likes is not None
    method: Method[Config] = Loco(fold.training) if is_cold else TruncatedSvd(fold.training)
    request, theirs = Request.of(method), chosen.get(method.name, {})
    settings = {name: theirs.get(name, request.start[name]) for name in method.axes()}
    fitted = method.at_rank(
        max(ceilings_of(method, request)[0], theirs.get("rank", 0)), scored=True
    )
    batch = next(fold.held_out.batches(0))
    sample = Sample(batch.users, batch.inputs.likes, batch.truth, batch.excluded)
    ranks = [*(rank for rank in RANKS if rank < fitted.rank), fitted.rank]
    lists = (fitted.lists(sample, {**settings, "rank": rank}) for rank in ranks)
    return {
        "method": method.name,
        "users": len(batch.users),
        "ranks": ranks,
        "map@100": [Mean.of(precision_of(items, sample)).interval() for items in lists],
        "singular_values": fitted.model({**settings, "rank": ranks[-1]}).report.singular_values,
    }


def variety_curve(
    name: str, ranker: ModelRanker, baseline: ModelRanker, fold: Fold, runtime: Runtime
) -> VarietyCurve:
    """On the first few batches of test users, with no known purchase under --split history."""
    whole, data = fold.held_out, fold.training
    some = replace(whole, bounds=whole.bounds[: _VARIETY_BATCHES + 1], known=())
    judge = Judge(data.count("users"), data.count("items"))

    def metrics(judged: ModelRanker) -> dict[str, float]:
        found = judge(judged, some, runtime)[None].metrics
        return {metric: found[metric].value for metric in (MAP, "ndcg@10", COVERAGE)}

    return {
        "method": name,
        "users": some.bounds[-1],
        "points": [
            {"variety": one, "metrics": metrics(replace(ranker, variety=one))} for one in VARIETIES
        ],
        "baseline": metrics(baseline),
    }
