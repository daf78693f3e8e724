"""`predict`: a warm model's score for given (user, item) pairs."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from bigloco.errors import InputError
from bigloco.kernels.block import ONES
from bigloco.kernels.text import Text
from bigloco.model.storage import in_memory
from bigloco.runtime.executor import Resources, open_runtime
from bigloco.runtime.location import PathLike, locate
from bigloco.runtime.progress import log
from bigloco.scoring.online import load_within
from bigloco.scoring.scorer import STEP_VALUES, Scorer, one_hot
from bigloco.store.snapshot import pinned
from bigloco.tables.cells import as_arrow
from bigloco.tables.reader import open_reader
from bigloco.tables.schema import Schema
from bigloco.tables.writer import TableWriter, check_output, open_writer, unguarded

_SCHEMA = pa.schema(
    {"user": pa.string(), "item": pa.string(), "score": pa.float32(), "source": pa.string()}
)
_FALLBACKS = ["unknown-user", "unknown-item", "unknown-both"]


class Predictor:
    """Scores pairs. For a model of ratings, a score is a rating on the training scale."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, model = scorer, scorer.model
        self._facts = model.facts
        self._known_users = np.append(scorer.known_pages(), False)
        self._known_items = np.append(model.popularity > 0, False)
        if "penalties" in self._facts and scorer.item_factors is not None:
            # SGD leaves no factors for an item that was bought but never rated.
            self._known_items[:-1] &= scorer.item_factors[:, : self._facts["rank"]].any(axis=1)
        # Neighbours' votes are sums of ratings: the same votes with every rating 1 give the mean.
        self._counter = None
        if model.votes and "rating_scale" in self._facts:
            side = self._facts["ratings_in"]
            ones: Any = in_memory(getattr(model.votes, side))._replace(values=ONES)
            self._counter = Scorer(replace(model, votes=replace(model.votes, **{side: ones})))

    def __call__(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores for numbers that may be -1, and 0 or the place in `_FALLBACKS` plus one."""
        scorer, bias = self._scorer, self._scorer.model.bias
        has_user, has_item = self._known_users[users], self._known_items[items]
        mean = self._facts.get("mean_rating", 0.0)
        scores = np.full(len(users), mean, np.float32)
        both = np.flatnonzero(has_user & has_item)
        scores[both] = _pair_scores(scorer, users[both], items[both])
        if self._counter:
            weights = _pair_scores(self._counter, users[both], items[both])
            scores[both] = np.where(weights > 0, scores[both] / np.maximum(weights, 1e-30), mean)
        if bias is not None:  # It holds the global bias too, and a user's own is the last feature.
            scores[has_item] = np.where(has_user, scores, 0)[has_item] + bias[items[has_item]]
            lone = np.flatnonzero(has_user & ~has_item)
            scores[lone] += scorer.features(one_hot(users[lone]))[:, -1]
        return np.clip(
            scores, *self._facts.get("rating_scale", (None, None))
        ), ~has_user + 2 * ~has_item


def _pair_scores(scorer: Scorer, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    table, scores = scorer.item_factors, np.empty(len(users), np.float32)
    if table is not None:
        step = STEP_VALUES // max(table.shape[1], 1)
        for some in (slice(at, at + step) for at in range(0, len(users), step)):
            scores[some] = np.einsum(
                "ij,ij->i", scorer.features(one_hot(users[some])), table[items[some]]
            )
        return scores
    distinct, rows = np.unique(users, return_inverse=True)
    order, step = np.argsort(rows), max(STEP_VALUES // len(scorer.model.order), 1)
    bounds = np.searchsorted(rows[order], np.arange(0, len(distinct) + step, step))
    for n, at in enumerate(range(0, len(distinct), step)):
        pairs = order[bounds[n] : bounds[n + 1]]
        scores[pairs] = scorer.scores(one_hot(distinct[at : at + step]))[
            rows[pairs] - at, items[pairs]
        ]
    return scores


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
        snapshot = stack.enter_context(pinned(model, "model"))
        if snapshot.facts["reads"] != "users":
            raise InputError(
                f"A {snapshot.facts['method']} model scores users by their pages, not their ids. "
                "Use `bigloco recommend`, or fit a warm model such as --method lfm."
            )
        if snapshot.facts["method"] in ("svd", "als") and "rating_scale" in snapshot.facts:
            log.warning(
                "This model counts a missing rating as 0, so it predicts too low. Use --method lfm."
            )
        loaded = load_within(snapshot, stack.enter_context(open_runtime(**resources)))
        reader = stack.enter_context(open_reader(skip_bad_rows))
        predictor = Predictor(loaded.scorer)
        tables, labels = [_SCHEMA.empty_table()], [snapshot.facts["method"], *_FALLBACKS]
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
