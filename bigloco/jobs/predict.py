"""`predict`: a warm model's score for given (user, item) pairs."""

from contextlib import ExitStack
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from bigloco.errors import InputError
from bigloco.kernels.text import Text
from bigloco.model.stored import pinned_model
from bigloco.runtime.executor import Resources, open_runtime
from bigloco.runtime.location import PathLike, locate
from bigloco.runtime.progress import log
from bigloco.scoring.predictor import FALLBACKS, Predictor
from bigloco.serving.recommender import load_within
from bigloco.tables.cells import as_arrow
from bigloco.tables.reader import open_reader
from bigloco.tables.schema import Schema
from bigloco.tables.writer import TableWriter, check_output, open_writer, unguarded

_SCHEMA = pa.schema(
    {"user": pa.string(), "item": pa.string(), "score": pa.float32(), "source": pa.string()}
)


def predict(
    model: PathLike,
    pairs: Any,
    out: PathLike | None = None,
    *,
    raw_ids: bool = False,
    skip_bad_rows: PathLike | None = None,
    **resources: Unpack[Resources],
) -> dict[str, Any]:
    """Write `user, item, score, source` for each pair, in order, and return a summary.

    A pair with an unknown id falls back on the biases, and `source` says which id it was. Without
    `out`, the summary holds an Arrow table as "predictions".
    """
    target = None if out is None else locate(out)
    if target:
        check_output(target, pairs, skip_bad_rows)
    resources["scheduler"] = None
    with ExitStack() as stack:
        stored = stack.enter_context(pinned_model(model))
        if not stored.facts.is_warm:
            raise InputError(
                f"A {stored.facts.method} model scores users by their pages, not their ids. "
                "Use `bigloco recommend`, or fit a warm model such as --method lfm."
            )
        if stored.facts.method in ("svd", "als") and stored.facts.rating_scale:
            log.warning(
                "This model counts a missing rating as 0, so it predicts too low. Use --method lfm."
            )
        loaded = load_within(stored, stack.enter_context(open_runtime(**resources)))
        reader = stack.enter_context(open_reader(skip_bad_rows))
        predictor = Predictor(loaded.scorer)
        tables, labels = [_SCHEMA.empty_table()], [stored.facts.method, *FALLBACKS]
        writer = (
            stack.enter_context(open_writer(target, _SCHEMA, raw_ids))
            if target
            else TableWriter(tables.append)
        )
        counts = np.zeros(len(labels), int)
        for batch in reader.read(pairs, Schema("--pairs", ("user", "item"))):
            users = unguarded(batch["user"], loaded.inputs)
            items = unguarded(batch["item"], loaded.items)
            scores, kinds = predictor(loaded.inputs.find(users), loaded.items.find(items))
            counts += np.bincount(kinds, minlength=len(labels))
            columns = [
                users.to_arrow(),
                items.to_arrow(),
                as_arrow(scores),
                Text.of(labels).take(kinds).to_arrow(),
            ]
            writer.write(pa.Table.from_arrays(columns, _SCHEMA.names).cast(_SCHEMA))
    return {
        "out": target and target.url,
        "rows": int(counts.sum()),
        "rows_by_source": dict(zip(labels, counts.tolist(), strict=True)),
        "guarded_ids": writer.guarded,
        "inputs": reader.summaries,
    } | ({} if target else {"predictions": pa.concat_tables(tables)})
