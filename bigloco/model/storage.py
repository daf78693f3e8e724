"""Saving and loading models. Each array's name is its path through the `Model` type."""

from dataclasses import fields, is_dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from bigloco.kernels.block import Block
from bigloco.linalg.panel import Panel
from bigloco.model.model import Factors, Head, History, Model, Moments, Sparse, Votes, Weighting
from bigloco.model.stored import StoredModel
from bigloco.runtime.executor import Runtime
from bigloco.runtime.requests import concurrently
from bigloco.store.arrays import Array
from bigloco.store.matrix import Matrix, MatrixWriter, write_block
from bigloco.store.snapshot import Snapshot
from bigloco.store.transaction import Transaction

#: How many chunks a task sends to object storage at once.
_UPLOADS = 4
_PARTS = {
    "factors": Factors,
    "votes": Votes,
    "rating_votes": Votes,
    "history": History,
    "moments": Moments,
    "weighting": Weighting,
    "head": Head,
}


def save_parts(part: Any, writing: Transaction, runtime: Runtime, path: str = "") -> dict[str, Any]:
    """Write the arrays of a model, or of a part of one, and return the description of the rest."""
    description: dict[str, Any] = {}
    for field in fields(part):
        value, name = getattr(part, field.name), path + field.name
        if isinstance(value, np.ndarray):
            writing.write(name, value)
        elif isinstance(value, Panel):
            writing.add(
                _save_panel(value, Array(writing.folder / name, value.shape, "float32", 1), runtime)
            )
        elif isinstance(value, Matrix):
            _save_matrix(value, name, writing, runtime)
            description[field.name] = {"columns": value.columns}
        elif isinstance(value, Block):
            columns = int(value.indices.max(initial=0)) + 1
            write_block(writing.folder / name, value, columns, writing)
            description[field.name] = {"columns": columns}
        elif is_dataclass(value):
            description[field.name] = save_parts(value, writing, runtime, f"{name}/")
        elif isinstance(value, str | bool | float):
            description[field.name] = value
    return description


def _save_matrix(matrix: Matrix, name: str, writing: Transaction, runtime: Runtime) -> None:
    if matrix.keep is None and matrix.reweigh is None:
        writing.copy(matrix.copy_into(writing, name), runtime)
        return
    fields = ["indices", "data"][: 1 + matrix.valued]
    writer = MatrixWriter(writing.folder / name, matrix.columns, fields)
    for _, block in matrix.blocks():
        writer.append(block.indptr, {"indices": block.indices, "data": block.values})
    writer.close(writing)


def _save_panel(panel: Panel, array: Array, runtime: Runtime) -> Array:
    array = replace(array, chunk_rows=max(min(panel.tile, panel.rows), 1))
    tiles = np.arange(-(-panel.rows // panel.tile) if panel.columns else 0)
    tasks = [
        partial(
            _save_tiles, panel.part(some[0] * panel.tile, (some[-1] + 1) * panel.tile), array, some
        )
        for some in map(np.ndarray.tolist, np.array_split(tiles, runtime.slots))
        if some
    ]
    checksums = runtime.run(tasks, "Saving", most_tasks=len(tiles))
    return replace(array, checksums=tuple(chain(*checksums)))


def _save_tiles(panel: Panel, array: Array, tiles: list[int]) -> list[int]:
    def save(tile: int) -> int:
        start = tile * panel.tile
        return array.write_chunk(tile, panel.read(start, min(start + panel.tile, panel.rows)))

    at_once = _UPLOADS if array.location.remote else 1
    waves = (tiles[at : at + at_once] for at in range(0, len(tiles), at_once))
    return [checksum for wave in waves for checksum in concurrently(save, wave)]


def load_model(stored: StoredModel, *, moments: bool = False) -> Model:
    """Dense parts are read now, and sparse parts when a scorer needs them."""
    description = {k: v for k, v in stored.facts.parts.items() if moments or k != "moments"}
    model: Model = _load_part(Model, description, stored.snapshot, "")
    return replace(model, report=stored.facts)


def _load_part(kind: Any, description: dict[str, Any], snapshot: Snapshot, path: str) -> Any:
    values: dict[str, Any] = {}
    for field in fields(kind):
        name, described = path + field.name, description.get(field.name)
        if name in snapshot:
            values[field.name] = snapshot.array(name).read()
        elif f"{name}/indptr" in snapshot:
            values[field.name] = Matrix.open(snapshot, name, description[field.name]["columns"])
        elif isinstance(described, dict):
            values[field.name] = _load_part(_PARTS[field.name], described, snapshot, f"{name}/")
        elif described is not None:
            values[field.name] = described
    return kind(**values)


def in_memory(sparse: Sparse, first_row: int = 0) -> Block:
    if isinstance(sparse, Block):
        return sparse.slice(first_row, sparse.rows)
    return replace(sparse, memo=None).load(first_row)
