"""`export`: a model's vectors as Parquet, for a vector index."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any, NamedTuple, NotRequired, TypedDict, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigloco.configs.keywords import spelled_out
from bigloco.errors import StorageError
from bigloco.kernels.text import Text
from bigloco.model.storage import load_model
from bigloco.model.stored import StoredModel
from bigloco.runtime import budget
from bigloco.runtime.executor import Resources, one_ahead
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.runtime.progress import log
from bigloco.runtime.shared import Memo
from bigloco.scoring.scorer import Scorer
from bigloco.scoring.similarity import page_vectors
from bigloco.scoring.terms import STEP_VALUES
from bigloco.serving.gathering import UserTables, gather_users
from bigloco.serving.items import read_items
from bigloco.serving.job import inputs_of, user_ranges
from bigloco.serving.numbering import id_pieces
from bigloco.serving.setup import (
    ModelRecord,
    open_setup,
    record_of,
    refuse_cluster,
    vector_bytes,
)
from bigloco.serving.users import UserSet
from bigloco.tables.cells import as_arrow
from bigloco.tables.outputs import check_place
from bigloco.tables.writer import parquet_writer

_KINDS = ("items", "pages", "users")
_WRITTEN_BY = b"bigloco export"
#: Columns of ids, and their vectors.
Vectors = Iterator[tuple[list[Text], np.ndarray]]


class ExportResult(TypedDict):
    """What `export` wrote: the number of vectors in each file."""

    out: str
    model: ModelRecord
    dimensions: int
    items: int
    pages: NotRequired[int]
    users: NotRequired[int]
    inputs: list[dict[str, Any]]


class _File(NamedTuple):
    columns: list[str]
    vectors: Vectors


@spelled_out(Resources)
def export(
    model: PathLike,
    out: PathLike,
    pages: Any = None,
    *,
    store: PathLike | None = None,
    friends: Any = None,
    profiles: Any = None,
    items: Any = None,
    ratings: Any = None,
    users: Any = None,
    skip_bad_rows: PathLike | None = None,
    **resources: Unpack[Resources],
) -> ExportResult:
    """Write items.parquet, pages.parquet and, for given users or a warm model, users.parquet.

    A user's vector dotted with an item's is the score. The folder never holds two models' files
    at once. The model must fit in `memory`; the users need not.

    Args:
        model: The model's path.
        out: The folder. An earlier export in it is replaced.
        pages: Tables of (user, page), for users.parquet.
        store: A store whose users to write, in place of `pages`, `friends` and `profiles`.
        friends: A table of (user, friend).
        profiles: A table with a row for each user and a column for each attribute.
        items: A table of (user, item) purchases.
        ratings: A table of (user, item, rating).
        users: With `store`: "all", which is the default, "cold", or a table or list of users.
        skip_bad_rows: A file to set bad rows aside in, rather than stop at the first.
        resources: `memory`, `threads` and `scratch`. A `scheduler` is refused.
    """
    refuse_cluster("export", resources)
    whom = "all" if store is not None and users is None else users
    tables = UserTables(pages, friends, profiles, items, ratings, whom)
    if has_users := tables.has_likes or tables.has_purchases or whom is not None:
        tables.check(store)
    folder = locate(out)
    check_place("--skip-bad-rows", skip_bad_rows, *tables.files)
    for kind in _KINDS:
        check_place("--out", folder / f"{kind}.parquet", *tables.files, skip_bad_rows)
    _earlier_export(folder)
    with open_setup([model], store, folder, skip_bad_rows, resources) as setup:
        stored = setup.model
        vector_bytes(stored)
        given = gather_users(setup, tables, read_items(setup).ids) if has_users else None
        each = 70 * budget.MB + (0 if given is None else given.batch_bytes)
        setup.allowance.settle(setup.scoring_bytes, each, "Exporting this model")
        scorer = Scorer(load_model(stored))
        assert scorer.embedder
        if scorer.vote_counter:
            log.warning("Friends' votes are not vectors, so they are left out.")
        size = _item_vectors(scorer, 0, 1).shape[1]
        step = max(STEP_VALUES // size, 1)
        files = {"items": _File(["item"], _items(stored, scorer, step))}
        if stored.facts.is_warm:
            known = _inputs(stored, scorer, step, size)
            files["users"] = _File(["user"], ((ids[:1], vectors) for ids, vectors in known))
        elif scorer.embedder.factors.head.kind != "rbf":
            files["pages"] = _File(["page", "source"], _inputs(stored, scorer, step, size))
        if given is not None:
            files["users"] = _File(["user"], _users(given, scorer, step))
        counts = _replace_export(folder, files, size, record_of(stored))
    result: ExportResult = {
        "out": folder.url,
        "model": record_of(stored),
        "dimensions": size,
        "items": counts["items"],
        "inputs": setup.reader.summaries,
    }
    if "pages" in counts:
        result["pages"] = counts["pages"]
    if "users" in counts:
        result["users"] = counts["users"]
    return result


def _earlier_export(folder: Location) -> list[Location]:
    """Its files. Refuses any other file that has one of their names."""
    if folder.exists() and not folder.is_folder():
        raise StorageError(f"{folder} is a file. Name a folder for the export.")
    files = [file for kind in _KINDS if (file := folder / f"{kind}.parquet").exists()]
    if foreign := [file for file in files if not _holds_vectors(file)]:
        raise StorageError(
            f"{foreign[0]} is not from an export, so it is left alone. Name another folder."
        )
    return files


def _holds_vectors(file: Location) -> bool:
    with suppress(pa.ArrowException, IsADirectoryError), file.open() as stream:
        return (pq.read_schema(stream).metadata or {}).get(b"written_by") == _WRITTEN_BY
    return False


def _replace_export(
    folder: Location, files: dict[str, _File], size: int, model: ModelRecord
) -> dict[str, int]:
    """Write every new file, remove every old one, and only then let the new ones appear."""
    metadata = {b"written_by": _WRITTEN_BY, b"model": json.dumps(model).encode()}
    counts = {}
    with folder.claim(), ExitStack() as appearing:
        for kind, (columns, vectors) in files.items():
            fields = dict.fromkeys(columns, pa.string()) | {"vector": pa.list_(pa.float32(), size)}
            file = appearing.enter_context((folder / f"{kind}.parquet").publish())
            counts[kind] = _write(file, pa.schema(fields, metadata), vectors)
        for old in _earlier_export(folder):
            old.remove()
    return counts


def _write(file: IO[bytes], schema: pa.Schema, batches: Vectors) -> int:
    rows = 0
    with parquet_writer(file, schema) as writer:
        for ids, vectors in one_ahead(batches):
            columns = [text.to_arrow().cast(pa.string()) for text in ids]
            values = as_arrow(vectors.astype(np.float32, copy=False).ravel())
            columns.append(pa.FixedSizeListArray.from_arrays(values, vectors.shape[1]))
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))
            rows += len(vectors)
    file.flush()
    return rows


def _item_vectors(scorer: Scorer, start: int, stop: int) -> np.ndarray:
    table, bias = scorer.item_factors, scorer.model.bias
    assert table is not None
    return table[start:stop] if bias is None else np.c_[table[start:stop], bias[start:stop]]


def _items(model: StoredModel, scorer: Scorer, step: int) -> Vectors:
    for first, ids in id_pieces(model.items, step):
        yield [ids.text], _item_vectors(scorer, first, first + len(ids))


def _inputs(model: StoredModel, scorer: Scorer, step: int, size: int) -> Vectors:
    """The weighted vector of each page, or warm user, that the model knows."""
    embedder, sources = scorer.embedder, Text.of(model.facts.sources or [""])
    assert embedder
    for first, piece in id_pieces(model.input_ids, step):
        known = np.flatnonzero(embedder.factors.weighting.pages[first : first + len(piece)])
        ids, vectors = piece.take(known), page_vectors(embedder, first + known)
        rest = ((0, 0), (0, size - vectors.shape[1]))
        filled = np.pad(vectors, rest, constant_values=model.facts.is_warm)
        yield [ids.text, sources.take(ids.spaces)], filled


def _users(users: UserSet, scorer: Scorer, step: int) -> Vectors:
    memo = Memo()
    for start, stop in user_ranges(users, 1):
        ids, warm = users.load_ids(start, stop), users.warm_numbers(start, stop)
        for batch in users.batches(start, stop, memo):
            rows = inputs_of(batch, warm[0][batch.users - start] if warm else None)
            for some in np.array_split(np.arange(rows.rows), -(-rows.rows // step)):
                vectors = scorer.features(rows.take(some))
                if scorer.model.bias is not None:
                    vectors = np.c_[vectors, np.ones(len(some), np.float32)]
                yield [ids.take(batch.users[some] - start)], vectors
