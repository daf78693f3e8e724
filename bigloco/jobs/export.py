"""`export`: a model's vectors as Parquet, for a vector index."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigloco.errors import InputError, StorageError
from bigloco.kernels.text import Text
from bigloco.model.model import Inputs
from bigloco.model.stored import pinned_model
from bigloco.runtime.executor import Resources, one_ahead, open_runtime
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.runtime.progress import log
from bigloco.scoring.scorer import STEP_VALUES, one_hot
from bigloco.serving import users as audience
from bigloco.serving.recommender import Recommender, load_within
from bigloco.tables.cells import as_arrow
from bigloco.tables.reader import open_reader
from bigloco.tables.writer import open_writer

_MARK = {b"written_by": b"bigloco export"}
#: Columns of ids, and their vectors.
Vectors = Iterator[tuple[list[Text], np.ndarray]]


def export(
    model: PathLike,
    out: PathLike,
    pages: Any = None,
    *,
    friends: Any = None,
    skip_bad_rows: PathLike | None = None,
    **resources: Unpack[Resources],
) -> dict[str, Any]:
    """Write items.parquet, pages.parquet and, for given likes or a warm model, users.parquet.

    A user's vector dotted with an item's is the score. A model with a bias has one more
    dimension, which holds the bias for items, 1 for users and 0 for pages.
    """
    folder, resources["scheduler"] = locate(out), None
    older = [
        file
        for kind in ("items", "pages", "users")
        if (file := folder / f"{kind}.parquet").exists()
    ]
    if foreign := [file for file in older if not _holds_vectors(file)]:
        raise StorageError(
            f"{foreign[0]} is not from an export, so it is left alone. Name another folder."
        )
    with (
        pinned_model(model) as stored,
        open_runtime(writes=folder, **resources) as runtime,
        open_reader(skip_bad_rows) as reader,
    ):
        if "factors/items" not in stored.snapshot:
            raise InputError(f"A {stored.facts.method} model has no factors to export.")
        given = (
            None
            if pages is None and friends is None
            else audience.from_tables(runtime, reader, stored, pages, friends)
        )
        loaded = load_within(stored, runtime)
        scorer, bias = loaded.scorer, loaded.scorer.model.bias
        assert scorer.item_factors is not None and scorer.embedder
        if scorer.vote_counter:
            log.warning("Friends' votes are not vectors, so they are left out.")
        size = scorer.item_factors.shape[1] + (bias is not None)
        step = max(STEP_VALUES // size, 1)

        counts = {
            "items": _write(folder / "items.parquet", ["item"], size, 0, _items(loaded, step))
        }
        if stored.facts.is_warm:
            users = ((ids[:1], vectors) for ids, vectors in _inputs(loaded, step))
            counts["users"] = _write(folder / "users.parquet", ["user"], size, 1, users)
        elif scorer.embedder.factors.head.kind != "rbf":
            counts["pages"] = _write(
                folder / "pages.parquet", ["page", "source"], size, 0, _inputs(loaded, step)
            )
        if given:
            counts["users"] = _write(
                folder / "users.parquet", ["user"], size, 1, _users(loaded, given, step)
            )
    for file in older:  # Another model's vectors must not stay beside these.
        if file.name.removesuffix(".parquet") not in counts:
            file.remove()
    return {"out": folder.url, "dimensions": size, **counts, "inputs": reader.summaries}


def _holds_vectors(file: Location) -> bool:
    with suppress(pa.ArrowException), file.open() as stream:
        return pq.read_schema(stream).metadata == _MARK
    return False


def _items(loaded: Recommender, step: int) -> Vectors:
    table, bias = loaded.scorer.item_factors, loaded.scorer.model.bias
    assert table is not None
    for start in range(0, len(table), step):
        some = np.arange(start, min(start + step, len(table)))
        yield (
            [loaded.items.text.take(some)],
            table[some] if bias is None else np.c_[table[some], bias[some]],
        )


def _inputs(loaded: Recommender, step: int) -> Vectors:
    """The weighted vector of each page, or warm user, that the model knows."""
    embedder, sources = loaded.scorer.embedder, Text.of(loaded.facts.sources or [""])
    assert embedder
    weighting = replace(embedder.factors.weighting, unit_rows=False)
    known = np.flatnonzero(weighting.pages)
    for start in range(0, len(known), step):
        ids = loaded.inputs.take(some := known[start : start + step])
        yield [ids.text, sources.take(ids.spaces)], embedder(weighting.apply(one_hot(some)))


def _users(loaded: Recommender, given: audience.UserSet, step: int) -> Vectors:
    assert given.likes
    for first, block in given.likes.blocks():
        ids = given.users.load(first, first + block.rows).text
        for start, stop in pairwise([*range(0, block.rows, step), block.rows]):
            yield (
                [ids.take(np.arange(start, stop))],
                loaded.scorer.features(Inputs.of(likes=block.slice(start, stop))),
            )


def _write(file: Location, names: list[str], size: int, filler: int, batches: Vectors) -> int:
    schema = pa.schema(
        dict.fromkeys(names, pa.string()) | {"vector": pa.list_(pa.float32(), size)}, _MARK
    )
    rows = 0
    with open_writer(file, schema) as writer:
        for ids, vectors in one_ahead(batches):
            if vectors.shape[1] < size:
                vectors = np.c_[vectors, np.full(len(vectors), filler, np.float32)]
            columns = [text.to_arrow().cast(pa.string()) for text in ids]
            columns.append(pa.FixedSizeListArray.from_arrays(as_arrow(vectors.ravel()), size))
            writer.write(pa.Table.from_arrays(columns, schema=schema))
            rows += len(vectors)
    return rows
