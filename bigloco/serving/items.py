"""A job's items: those of all its models, with the filters, names and groups that it was given."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigloco.errors import InputError
from bigloco.ingestion.pairs import Pairs, known_only
from bigloco.runtime.progress import log
from bigloco.serving.names import Names, read_names
from bigloco.serving.numbering import examples, id_text
from bigloco.serving.setup import Setup
from bigloco.serving.spilling import spill
from bigloco.store.ids import Ids
from bigloco.store.matrix import Matrix
from bigloco.tables.schema import Schema
from bigloco.tables.writer import unguarded

GROUPS = Schema("--groups", ("item", "group"))


@dataclass(frozen=True)
class JobItems:
    #: The main model's items under its own numbers, then those that only a warm model has.
    ids: Ids
    #: For each model, the number here of each of its items.
    numbers: list[np.ndarray]
    eligible: np.ndarray
    names: Names | None
    #: A row for each item.
    groups: Matrix | None
    memberships: int

    @property
    def nbytes(self) -> int:
        """What tasks hold for them, beyond a scorer's own needs."""
        grouping = 40 * (self.memberships + len(self.ids)) if self.groups else 0
        return 2 * self.ids.nbytes + 2 * (self.names.nbytes if self.names else 0) + grouping

    def longest(self, count: int) -> float:
        """The most bytes that an item's id and name can take, on average over `count` items."""
        lengths = np.diff(self.ids.text.offsets)
        if self.names:
            lengths += np.diff(self.names.text.offsets)[self.names.numbers]
        return float(np.sort(lengths)[-count:].mean()) if len(lengths) else 0.0


def read_items(
    setup: Setup, *, allow: Any = None, deny: Any = None, names: Any = None, groups: Any = None
) -> JobItems:
    # They are loaded even for a job that will be refused, since its other needs depend on them.
    setup.allowance.hold(sum(model.items.nbytes + 16 * len(model.items) for model in setup.models))
    ids = setup.model.items.load()
    numbers = [ids.add(model.items.load().text) for model in setup.models[:-1]]
    numbers.append(np.arange(setup.model.facts.items, dtype=np.int32))
    eligible = np.full(len(ids), allow is None)
    eligible[read_item_list(setup, allow, "--allow", ids, needed=True)] = True
    eligible[read_item_list(setup, deny, "--deny", ids, needed=False)] = False
    return JobItems(
        ids,
        numbers,
        eligible,
        None
        if names is None
        else read_names(setup.reader, names, "--item-names", ids, 0, setup.allowance),
        *((None, 0) if groups is None else read_groups(setup, groups, ids)),
    )


def read_item_list(setup: Setup, table: Any, option: str, ids: Ids, *, needed: bool) -> np.ndarray:
    """The distinct known items of a table, in its order. If it is `needed`, some must be known."""
    seen, found, rows, matched = np.zeros(len(ids) + 1, bool), [np.empty(0, np.int32)], 0, 0
    seen[-1] = True  # The place of an unknown item.
    for batch in setup.reader.read(table, Schema(option, ("item",))):
        numbers = ids.find(unguarded(batch["item"], ids))
        rows, matched = rows + len(numbers), matched + int((numbers >= 0).sum())
        fresh = numbers[~seen[numbers]]
        found.append(fresh[np.sort(np.unique(fresh, return_index=True)[1])])
        seen[fresh] = True
    if rows and not matched and needed:
        raise InputError(
            f"The model knows none of the items in {option}. Its ids include {examples(ids)}."
        )
    if matched < rows:
        log.warning(f"{rows - matched:,} of the {rows:,} items in {option} are not in the model.")
    return np.concatenate(found)


def read_groups(setup: Setup, table: Any, ids: Ids) -> tuple[Matrix, int]:
    """Each item's groups, and how many rows of the table have a known item."""
    groups, pairs, rows = Ids(), Pairs(setup.runtime, setup.allowance.spare), 0
    for batch in setup.reader.read(table, GROUPS):
        items = ids.find(unguarded(batch["item"], ids))
        known = np.flatnonzero(items >= 0)
        columns = setup.allowance.number(groups, batch["group"].take(known))
        pairs.add(known_only({"row": items[known], "indices": columns}))
        rows += len(known)
    if not rows:
        raise InputError(
            f"The model knows none of the items in --groups. Its ids include {examples(ids)}. "
            "Check the item column (--groups-columns)."
        )
    matrix = spill(pairs, np.arange(len(ids)), len(groups))
    if free := int((matrix.counts() == 0).sum()) * (not setup.allowance.lost):
        log.info(f"{free:,} of the model's {len(ids):,} items are in no group, and have no cap.")
    return matrix, rows


def items_to_describe(setup: Setup, item: Any, item_list: Any, ids: Ids) -> np.ndarray:
    """The numbers of --item, each of which must be known, or else of --item-list."""
    if item is None:
        return read_item_list(setup, item_list, "--item-list", ids, needed=True)
    wanted = id_text([item] if isinstance(item, str | int | float | np.generic) else item, "item")
    numbers = ids.find(wanted)
    if (numbers < 0).any():
        raise InputError(
            f"The model has no item {wanted.to_list()[numbers.argmin()]!r}. "
            f"Its ids include {examples(ids)}."
        )
    return np.array(list(dict.fromkeys(numbers.tolist())), np.int32)
