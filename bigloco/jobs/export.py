"""`export`: a model's vectors as Parquet, for a vector index."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any, NotRequired, TypedDict, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigloco.configs.keywords import spelled_out
from bigloco.errors import StorageError
from bigloco.kernels.block import Block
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
from bigloco.scoring.vectors import item_vectors, user_vectors
from bigloco.serving.gathering import gather_users
from bigloco.serving.items import read_items
from bigloco.serving.job import inputs_of, user_ranges
from bigloco.serving.numbering import id_pieces
from bigloco.serving.setup import (
    ModelRecord,
    open_setup,
    record_of,
    vector_bytes,
)
from bigloco.serving.user_tables import UserTables
from bigloco.serving.users import UserSet
from bigloco.tables.cells import as_arrow
from bigloco.tables.outputs import check_place
from bigloco.tables.writer import parquet_writer

_KINDS = ("items", "pages", "users", "neighbours")
_WRITTEN_BY = b"bigloco export"
#: A file's rows in pieces, each with its columns by name: ids, numbers or vectors.
Pieces = Iterator[dict[str, Text | np.ndarray]]


class ExportResult(TypedDict):
    """What `export` wrote: the number of rows in each file."""

    out: str
    model: ModelRecord
    dimensions: int
    items: int
    pages: NotRequired[int]
    users: NotRequired[int]
    neighbours: NotRequired[int]
    inputs: list[dict[str, Any]]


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

    A user's vector dotted with an item's is the score. For a user with purchases, add their
    `vote_weight` times the item's weights from those purchases in neighbours.parquet. The folder
    never holds two models' files at once. The model must fit in `memory`; the users need not.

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
    whom = "all" if store is not None and users is None else users
    tables = UserTables(pages, friends, profiles, items, ratings, whom)
    if has_users := tables.has_likes or tables.has_purchases or whom is not None:
        tables.check(store)
    folder = locate(out)
    check_place("--skip-bad-rows", skip_bad_rows, *tables.files)
    for kind in _KINDS:
        check_place("--out", folder / f"{kind}.parquet", *tables.files, skip_bad_rows)
    _earlier_export(folder)
    with open_setup([model], store, folder, skip_bad_rows, resources, "export") as setup:
        stored = setup.model
        vector_bytes(stored)
        given = gather_users(setup, tables, read_items(setup).ids) if has_users else None
        each = 70 * budget.MB + (0 if given is None else given.batch_bytes)
        setup.allowance.settle(setup.scoring_bytes(), each, "Exporting this model")
        scorer = Scorer(load_model(stored))
        assert scorer.embedder
        if scorer.vote_counter:
            log.warning("Friends' votes are not vectors, so they are left out.")
        size = item_vectors(scorer, 0, 1).shape[1]
        step, ids, vector = max(STEP_VALUES // size, 1), pa.string(), pa.list_(pa.float32(), size)
        files = {"items": ({"item": ids, "vector": vector}, _items(stored, scorer, step))}
        known = _pages_or_users(stored, scorer, step, size)
        if stored.facts.is_warm:
            files["users"] = {"user": ids, "vector": vector}, known
        elif scorer.embedder.factors.head.kind != "rbf":
            files["pages"] = {"page": ids, "source": ids, "vector": vector}, known
        votes = {"vote_weight": pa.float32()} if scorer.purchase_terms else {}
        if given is not None:
            files["users"] = {"user": ids, "vector": vector, **votes}, _users(given, scorer, step)
        if scorer.purchase_terms:
            links = _neighbours(stored, scorer.purchase_terms.neighbours)
            files["neighbours"] = {"item": ids, "neighbour": ids, "weight": pa.float32()}, links
        counts = _replace_export(folder, files, record_of(stored))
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
    if "neighbours" in counts:
        result["neighbours"] = counts["neighbours"]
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
    folder: Location, files: dict[str, tuple[dict[str, pa.DataType], Pieces]], model: ModelRecord
) -> dict[str, int]:
    """Write every new file, remove every old one, and only then let the new ones appear."""
    metadata = {b"written_by": _WRITTEN_BY, b"model": json.dumps(model).encode()}
    counts = {}
    with folder.claim(), ExitStack() as appearing:
        for kind, (columns, pieces) in files.items():
            file = appearing.enter_context((folder / f"{kind}.parquet").publish())
            counts[kind] = _write(file, pa.schema(columns, metadata), pieces)
        for old in _earlier_export(folder):
            old.remove()
    return counts


def _write(file: IO[bytes], schema: pa.Schema, pieces: Pieces) -> int:
    rows = 0
    with parquet_writer(file, schema) as writer:
        for piece in one_ahead(pieces):
            columns = [_as_column(piece[name]) for name in schema.names]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))
            rows += len(columns[0])
    file.flush()
    return rows


def _as_column(values: Text | np.ndarray) -> pa.Array:
    if isinstance(values, Text):
        return values.to_arrow().cast(pa.string())
    flat = as_arrow(values.astype(np.float32, copy=False).ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _bias_last(scorer: Scorer, vectors: np.ndarray) -> np.ndarray:
    """The bias is the last dimension of an export, whatever other terms the model has."""
    if scorer.model.bias is None or scorer.item_factors is None:
        return vectors
    at = scorer.item_factors.shape[1]
    return np.hstack([vectors[:, :at], vectors[:, at + 1 :], vectors[:, at : at + 1]])


def _items(model: StoredModel, scorer: Scorer, step: int) -> Pieces:
    for first, ids in id_pieces(model.items, step):
        vectors = item_vectors(scorer, first, first + len(ids))
        yield {"item": ids.text, "vector": _bias_last(scorer, vectors)}


def _pages_or_users(model: StoredModel, scorer: Scorer, step: int, size: int) -> Pieces:
    """The weighted vector of each page, or warm user, that the model knows."""
    embedder, sources = scorer.embedder, Text.of(model.facts.sources or [""])
    assert embedder
    for first, piece in id_pieces(model.input_ids, step):
        known = np.flatnonzero(embedder.factors.weighting.pages[first : first + len(piece)])
        ids, vectors = piece.take(known), page_vectors(embedder, first + known)
        rest = ((0, 0), (0, size - vectors.shape[1]))
        if model.facts.is_warm:
            yield {"user": ids.text, "vector": np.pad(vectors, rest, constant_values=1)}
        else:
            yield {
                "page": ids.text,
                "source": sources.take(ids.spaces),
                "vector": np.pad(vectors, rest),
            }


def _users(users: UserSet, scorer: Scorer, step: int) -> Pieces:
    memo = Memo()
    for start, stop in user_ranges(users, 1):
        ids, warm = users.load_ids(start, stop), users.warm_numbers(start, stop)
        for batch in users.batches(start, stop, memo):
            rows = inputs_of(batch, warm[0][batch.users - start] if warm else None)
            for some in np.array_split(np.arange(rows.rows), -(-rows.rows // step)):
                vectors, votes = user_vectors(scorer, rows.take(some))
                yield {
                    "user": ids.take(batch.users[some] - start),
                    "vector": _bias_last(scorer, vectors),
                    "vote_weight": votes,
                }


def _neighbours(model: StoredModel, links: Block) -> Pieces:
    ids = model.items.load().text
    step = max((4 << 20) // int(np.diff(ids.offsets).max() + 16), 1)
    items = links.row_of_entries()
    for some in (slice(at, at + step) for at in range(0, len(items), step)):
        sides = {"item": ids.take(items[some]), "neighbour": ids.take(links.indices[some])}
        yield {**sides, "weight": links.values[some]}
