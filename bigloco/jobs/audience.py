"""`audience`: the best users for each of some items."""

from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NotRequired, TypedDict, Unpack

import numpy as np
import pyarrow as pa

from bigloco.configs.keywords import spelled_out
from bigloco.errors import InputError
from bigloco.model.storage import load_model
from bigloco.model.stored import StoredModel
from bigloco.runtime import budget
from bigloco.runtime.executor import Resources, Runtime
from bigloco.runtime.location import PathLike
from bigloco.runtime.progress import log
from bigloco.runtime.shared import Memo
from bigloco.runtime.timing import Timing
from bigloco.scoring.audiences import BestUsers
from bigloco.scoring.scorer import Scorer
from bigloco.serving.gathering import gather_users
from bigloco.serving.items import items_to_describe, read_items
from bigloco.serving.job import inputs_of
from bigloco.serving.numbering import ids_at
from bigloco.serving.output import Column, Picked, as_tables, choose_output, list_rows, tables_only
from bigloco.serving.setup import ModelRecord, check_count, open_setup, record_of
from bigloco.serving.user_tables import UserTables
from bigloco.serving.users import UserSet

#: The most rows of output that one pass over the users finds, unless one audience is longer.
_ROWS_PER_PASS = 1 << 19
#: What a row takes on its way from the tasks' results to a table, beside its user's id.
_BYTES_PER_ROW = 100
#: The users that are read at once. Where they are cut never depends on the machine, and so
#: neither does the rounding of a score.
_USERS_AT_ONCE = 1 << 16
_TASKS_PER_SLOT = 2


class AudienceResult(TypedDict):
    """What `audience` did."""

    out: str | None
    model: ModelRecord
    #: Whether the model was fitted on something other than the store as it now is.
    model_is_outdated: bool
    items: int
    #: The users that were ranked.
    users: int
    rows: int
    guarded_ids: int
    inputs: list[dict[str, Any]]
    timing: Timing
    #: Without `out`: `item, rank, user, score`, and `item_name` if names were given.
    audiences: NotRequired[pa.Table]


@spelled_out(Resources)
def audience(
    model: PathLike,
    store: PathLike,
    item: Any = None,
    *,
    item_list: Any = None,
    users: Any = "all",
    top: int = 1000,
    out: PathLike | None = None,
    exclude: Any = None,
    item_names: Any = None,
    raw_ids: bool = False,
    skip_bad_rows: PathLike | None = None,
    **resources: Unpack[Resources],
) -> AudienceResult:
    """List a store's best users for each of some items, leaving out those who bought it.

    The lists are exact, and scores compare across users. The model must fit in `memory`; the
    store need not. One pass over the users finds half a million rows.

    Args:
        model: The model's path.
        store: The store whose users to rank.
        item: An item's id, or a list of them. Each must be in the model.
        item_list: A table of items, in place of `item`. Unknown ones are skipped, with a warning.
        users: "all", "cold", or a table or list of users.
        top: The length of each list.
        out: A .csv, .tsv, .parquet or .jsonl file. Without it, the rows are returned.
        exclude: A table of (user, item) pairs to leave out, such as an earlier audience.
        item_names: A table of (id, name), for a column `item_name`.
        raw_ids: In CSV and TSV, do not guard ids that a spreadsheet would run.
        skip_bad_rows: A file to set bad rows aside in, rather than stop at the first.
        resources: `memory`, `threads`, `scheduler` and `scratch`.
    """
    if (item is None) == (item_list is None):
        raise InputError("Give either --item or --item-list, to say whose audience to find.")
    check_count("--top", top)
    tables = UserTables(users="all" if users is None else users, exclude=exclude)
    tables.check(store)
    inputs = [*tables.files, item_names, *tables_only(item_list)]
    output = choose_output(out, skip_bad_rows, inputs, raw_ids=raw_ids)
    with open_setup([model], store, output.target, skip_bad_rows, resources) as setup:
        if setup.model.facts.method == "popularity":
            raise InputError(
                "A popularity model scores all users alike, so it has no audiences. "
                "Fit another, such as plain `bigloco fit`."
            )
        items = read_items(setup, names=item_names)
        wanted = items_to_describe(setup, item, item_list, items.ids)
        chosen = gather_users(setup, tables, items.ids)
        if not chosen.size:
            log.warning("There are no users to rank.")

        top = max(min(int(top), chosen.size), 1)
        step = max(_ROWS_PER_PASS // top, 1)
        rows = min(step, len(wanted)) * top
        held: float = setup.scoring_bytes() + items.nbytes + rows * _BYTES_PER_ROW
        held += 2 * min(rows, chosen.size) * chosen.id_bytes
        held += output.held_bytes(len(wanted) * top, chosen.id_bytes + items.longest(len(wanted)))
        held += 8 * rows * _TASKS_PER_SLOT * setup.runtime.slots * bool(setup.runtime.cluster)
        each = 40 * budget.MB + chosen.batch_bytes + 8 * rows * _TASKS_PER_SLOT
        runtime = setup.allowance.settle(held, each, output.job_name("Finding audiences"))

        search, written = _Search(setup.model, chosen, top), 0
        columns = {"item": pa.string(), "rank": pa.int32(), "user": pa.string()}
        columns |= {"score": pa.float32()} | ({"item_name": pa.string()} if items.names else {})
        with output.open(schema := pa.schema(columns)) as writer:
            for some in (wanted[at : at + step] for at in range(0, len(wanted), step)):
                lists, ranks, found, scores = list_rows(*search.best(some, runtime).ranked())
                distinct, places = np.unique(found, return_inverse=True)
                ids = Picked(ids_at(chosen.ids, distinct).text, places.astype(np.int32))
                named = [items.names.column(some[lists])] if items.names else []
                values: list[Column] = [
                    Picked(items.ids.text, some[lists]),
                    ranks,
                    ids,
                    scores,
                    *named,
                ]
                for table in as_tables(schema, values):
                    writer.write(table)
                written += len(lists)
    result: AudienceResult = {
        "out": output.url,
        "model": record_of(setup.model),
        "model_is_outdated": bool(setup.outdated),
        "items": len(wanted),
        "users": chosen.size,
        "rows": written,
        "guarded_ids": output.guarded_ids,
        "inputs": setup.reader.summaries,
        "timing": runtime.timing(),
    }
    if output.target is None:
        result["audiences"] = output.table
    return result


@dataclass(frozen=True)
class _Search:
    model: StoredModel
    users: UserSet
    top: int
    memo: Memo = field(default_factory=Memo)

    def best(self, items: np.ndarray, runtime: Runtime) -> BestUsers:
        """One pass over the users, of whom each task takes a share."""
        ranges = list(pairwise([*range(0, len(self.users), _USERS_AT_ONCE), len(self.users)]))
        count = max(min(_TASKS_PER_SLOT * runtime.slots, len(ranges)), 1)
        tasks = [partial(self._best_among, items, ranges[at::count]) for at in range(count)]
        best, *others = runtime.run(tasks, "Ranking users", most_tasks=len(ranges))
        while others:
            best.merge(others.pop())
        return best

    def _best_among(self, items: np.ndarray, ranges: list[tuple[int, int]]) -> BestUsers:
        scorer = self.memo.get("scorer", lambda: Scorer(load_model(self.model)))
        best = BestUsers(items, self.top)
        for start, stop in ranges:
            warm = self.users.warm_numbers(start, stop)
            for batch in self.users.batches(start, stop, self.memo):
                rows = inputs_of(batch, warm[0][batch.users - start] if warm else None)
                best.add(scorer, rows, batch.users, batch.barred)
        return best
