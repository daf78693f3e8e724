"""Between the numbers of a store, a table and a model, which each number the same ids their way."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bigloco.errors import InputError
from bigloco.kernels.block import Block, offsets_of
from bigloco.kernels.text import Text
from bigloco.model.facts import ModelFacts
from bigloco.store.ids import Ids, StoredIds
from bigloco.store.store import FRIENDS, Store
from bigloco.tables.cells import id_texts

_MOST_IDS, _MOST_BYTES = 1 << 19, 8 << 20


def renumbered(block: Block, numbers: np.ndarray) -> Block:
    """The block with each column c as numbers[c], less the entries for which that is -1."""
    moved = block._replace(indices=numbers[block.indices])
    return moved if moved.indices.min(initial=0) >= 0 else moved.keep(moved.indices >= 0)


def united(blocks: Sequence[Block], rows: int, without: Sequence[Block] = ()) -> Block:
    """The entries that are in some of `blocks` and none of `without`, each once and in order."""
    keys = _pair_keys(blocks)
    keys.sort()
    if len(blocks) > 1:
        keys = keys[np.diff(keys, prepend=-1) != 0]
    if without:
        keys = keys[~np.isin(keys, _pair_keys(without))]
    return Block(offsets_of(np.bincount(keys >> 32, minlength=rows)), keys.astype(np.int32))


def _pair_keys(blocks: Sequence[Block]) -> np.ndarray:
    keys = [block.row_of_entries().astype(np.int64) << 32 | block.indices for block in blocks]
    return np.concatenate([np.empty(0, np.int64), *keys])


def joined(texts: Sequence[Text]) -> Text:
    if len(texts) < 2:
        return texts[0] if texts else Text.of([])
    lengths = np.concatenate([np.diff(text.offsets) for text in texts])
    return Text(offsets_of(lengths), np.concatenate([text.data for text in texts]))


def id_pieces(ids: StoredIds, most: int = _MOST_IDS) -> Iterator[tuple[int, Ids]]:
    """Stored ids a few megabytes at a time, each piece with its first number."""
    step = max(min(_MOST_BYTES * len(ids) // max(ids.text.nbytes, 1), _MOST_IDS), 1)
    for start in range(0, len(ids), step):
        piece = ids.load(start, min(start + step, len(ids)))
        if len(piece) <= most:
            yield start, piece
            continue
        for at in range(0, len(piece), most):
            yield start + at, piece.take(np.arange(at, min(at + most, len(piece))))


def ids_at(parts: Sequence[StoredIds], numbers: np.ndarray) -> Ids:
    """The ids with these ascending numbers, which run on from one part to the next."""
    found, first = [], 0
    for part in parts:
        for start, piece in id_pieces(part):
            low, high = np.searchsorted(numbers, [first + start, first + start + len(piece)])
            found.append(piece.take(numbers[low:high] - first - start))
        first += len(part)
    spaces = np.concatenate([np.empty(0, np.uint8), *(ids.spaces for ids in found)])
    return Ids(joined([ids.text for ids in found]), spaces)


def translate(ids: StoredIds, into: Ids, spaces: dict[int, int] | None = None) -> np.ndarray:
    """The number in `into` of each stored id, or -1. `spaces` maps their id spaces to its."""
    numbers = np.full(len(ids), -1, np.int32)
    for start, piece in id_pieces(ids):
        for theirs, ours in ({0: 0} if spaces is None else spaces).items():
            which = np.flatnonzero(piece.spaces == theirs)
            numbers[start + which] = into.find(piece.text.take(which), ours)
    return numbers


def places_in(stored: StoredIds, ids: Ids) -> np.ndarray:
    """The number among `stored` of each of `ids`, or -1, without holding the stored ones."""
    places = np.full(len(ids), -1, np.int32)
    for start, piece in id_pieces(stored) if len(ids) else ():
        found = ids.find(piece.text)
        places[found[found >= 0]] = start + np.flatnonzero(found >= 0)
    return places


def id_text(ids: Iterable[Any], what: str) -> Text:
    """Ids from Python as the reader would take them, so that 7, 7.0 and "7" are the same."""
    if isinstance(ids, str | bytes):
        raise InputError(f"Pass a list of ids, such as [{ids!r}], rather than one string.")
    if not isinstance(ids, Iterable):
        raise InputError(f"Pass a list of {what} ids, not {ids!r}.")
    return Text.of(id_texts(ids, f"the {what} ids"))


def examples(ids: Ids | StoredIds) -> list[str]:
    count = min(len(ids), 3)
    return (ids if isinstance(ids, Ids) else ids.load(0, count)).names(np.arange(count))


def none_known(kind: str, theirs: list[str], known: Ids) -> InputError:
    """`kind` is "page" or "item"."""
    return InputError(
        f"The model knows none of these users' {kind}s, so the ids are surely wrong. They include "
        f"{theirs}; the model's include {examples(known)}. "
        f"Check the {kind} column (--{kind}s-columns) and the model."
    )


def store_pages(store: Store, known: Ids, sources: list[str]) -> np.ndarray:
    """For each of a store's pages, its number among a model's, or -1."""
    ids = store.stored_ids("pages")
    numbers = translate(ids, known, _matched_sources(store.facts.sources, sources))
    if len(known) and len(ids) and numbers.max() < 0:
        raise none_known("page", examples(ids), known)
    return numbers


def check_same_ranges(store: Store, facts: ModelFacts) -> None:
    """A number in a profile is stored as its ranges, which another ingest may cut elsewhere."""
    for name, theirs in store.facts.readings.items():
        ours = facts.readings.get(name)
        if name in facts.sources and theirs.profile and ours and ours.profile:
            edges = {one.name: one.edges for one in ours.profile.attributes}
            for column in theirs.profile.attributes:
                if edges.get(column.name, column.edges) != column.edges:
                    raise InputError(
                        f"The store and the model cut the profiles' {column.name!r} into different "
                        "ranges. Fit the model on this store, or score the table with --profiles."
                    )


def _matched_sources(theirs: list[str], ours: list[str]) -> dict[int, int]:
    """A store's sources among a model's: by name, then by order where either was given none."""
    names = {name: name for name in theirs if name in ours}
    left = [name for name in theirs if name not in names and name != FRIENDS]
    free = [name for name in ours if name not in names and (name != FRIENDS or len(ours) == 1)]
    for pair in zip(left, free, strict=False):
        if len(left) == len(free) and any(re.fullmatch(r"pages\d*", name) for name in pair):
            names[pair[0]] = pair[1]
    if not names or (set(left) - set(names) and set(free) - set(names.values())):
        raise InputError(
            f"The store's sources of pages are {', '.join(theirs)}, and the model's are "
            f"{', '.join(ours)}. Ingest with the model's names, as in --pages {ours[0]}=FILE."
        )
    return {theirs.index(name): ours.index(other) for name, other in names.items()}
