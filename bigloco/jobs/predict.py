"""`predict`: a warm model's score for given (user, item) pairs."""

from typing import Any, NotRequired, TypedDict, Unpack

import numpy as np
import pyarrow as pa

from bigloco.configs.keywords import spelled_out
from bigloco.errors import InputError
from bigloco.kernels.text import Text
from bigloco.model.storage import load_model
from bigloco.runtime.executor import Resources
from bigloco.runtime.location import PathLike
from bigloco.runtime.progress import log
from bigloco.scoring.predictor import FALLBACKS, Predictor
from bigloco.scoring.scorer import Scorer
from bigloco.serving.output import Picked, as_tables, choose_output
from bigloco.serving.setup import ModelRecord, open_setup, record_of
from bigloco.tables.schema import Schema
from bigloco.tables.writer import unguarded

_SCHEMA = pa.schema(
    {"user": pa.string(), "item": pa.string(), "score": pa.float32(), "source": pa.string()}
)


class PredictResult(TypedDict):
    """What `predict` did."""

    out: str | None
    model: ModelRecord
    rows: int
    #: How many pairs the model scored, and how many had an unknown user, item, or both.
    rows_by_source: dict[str, int]
    guarded_ids: int
    inputs: list[dict[str, Any]]
    #: Without `out`: `user, item, score, source`.
    predictions: NotRequired[pa.Table]


@spelled_out(Resources)
def predict(
    model: PathLike,
    pairs: Any,
    out: PathLike | None = None,
    *,
    raw_ids: bool = False,
    skip_bad_rows: PathLike | None = None,
    **resources: Unpack[Resources],
) -> PredictResult:
    """Score each (user, item) pair with a warm model, in order.

    A pair with an unknown id falls back on the biases, and `source` says which id it was. The
    model and its ids must fit in `memory`.

    Args:
        model: The model's path.
        pairs: A table of (user, item).
        out: A .csv, .tsv, .parquet or .jsonl file. Without it, the rows are returned, and must
            fit in `memory`.
        raw_ids: In CSV and TSV, do not guard ids that a spreadsheet would run.
        skip_bad_rows: A file to set bad rows aside in, rather than stop at the first.
        resources: `memory`, `threads` and `scratch`. A `scheduler` is refused.
    """
    output = choose_output(out, skip_bad_rows, [pairs], raw_ids=raw_ids)
    with open_setup([model], None, output.target, skip_bad_rows, resources, "predict") as setup:
        facts, allowance = setup.model.facts, setup.allowance
        if not facts.is_warm:
            raise InputError(
                f"A {facts.method} model scores users by their pages, not their ids. "
                "Use `bigloco recommend`, or fit a warm model such as --method lfm."
            )
        if facts.method in ("svd", "als") and facts.rating_scale:
            log.warning(
                "This model counts a missing rating as 0, so it predicts too low. Use --method lfm."
            )
        users, items = allowance.load(setup.model.input_ids), allowance.load(setup.model.items)
        fits = allowance.hold(setup.scoring_bytes())
        if output.target:
            allowance.settle(0, 0, "Predicting")
        predictor = Predictor(Scorer(load_model(setup.model))) if fits else None
        labels = [facts.method, *FALLBACKS]
        counts = np.zeros(len(labels), int)
        with output.open(_SCHEMA) as writer:
            for batch in setup.reader.read(pairs, Schema("--pairs", ("user", "item"))):
                sides = unguarded(batch["user"], users), unguarded(batch["item"], items)
                size, text = sides[0].size, sum(len(side.data) for side in sides)
                # Once the rows outgrow the budget, reading goes on only to name one that would do.
                allowance.hold(output.held_bytes(size, text / max(size, 1)))
                if predictor and not allowance.lost:
                    scores, kinds = predictor(users.find(sides[0]), items.find(sides[1]))
                    counts += np.bincount(kinds, minlength=len(labels))
                    columns = [Picked(side, np.arange(size)) for side in sides]
                    for table in as_tables(
                        _SCHEMA, [*columns, scores, Picked(Text.of(labels), kinds)]
                    ):
                        writer.write(table)
            allowance.settle(0, 0, output.job_name("Predicting"))
    result: PredictResult = {
        "out": output.url,
        "model": record_of(setup.model),
        "rows": int(counts.sum()),
        "rows_by_source": dict(zip(labels, counts.tolist(), strict=True)),
        "guarded_ids": output.guarded_ids,
        "inputs": setup.reader.summaries,
    }
    if output.target is None:
        result["predictions"] = output.table
    return result
