"""`similar`: the nearest items to each of some items."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NotRequired, TypedDict, Unpack

import numpy as np
import pyarrow as pa

from bigloco.configs.keywords import spelled_out
from bigloco.errors import InputError
from bigloco.model.storage import load_model
from bigloco.model.stored import StoredModel
from bigloco.runtime import budget, progress
from bigloco.runtime.executor import Resources
from bigloco.runtime.location import PathLike
from bigloco.runtime.shared import Memo
from bigloco.runtime.timing import Timing
from bigloco.scoring.scorer import Scorer
from bigloco.scoring.similarity import SimilarItems
from bigloco.serving.items import items_to_describe, read_items
from bigloco.serving.output import Column, Picked, as_tables, choose_output, list_rows, tables_only
from bigloco.serving.setup import ModelRecord, check_count, open_setup, record_of, vector_bytes
from bigloco.store.arrays import Array, write_array

_ROWS_PER_TASK, _MOST_ITEMS_PER_TASK = 160_000, 2048
#: A task's output and that of the tasks whose results wait, and the same for each place of a list.
_OUTPUT_BYTES, _BYTES_PER_PLACE = 70 * budget.MB, 200


class SimilarResult(TypedDict):
    """What `similar` did."""

    out: str | None
    model: ModelRecord
    items: int
    #: Those that got no rows, since the model learned nothing about them or all others are barred.
    items_without_rows: int
    rows: int
    guarded_ids: int
    inputs: list[dict[str, Any]]
    timing: Timing
    #: Without `out`: `item, rank, similar, score`, and `item_name, similar_name` if names were
    #: given.
    similar: NotRequired[pa.Table]


@spelled_out(Resources)
def similar(
    model: PathLike,
    item: Any = None,
    *,
    item_list: Any = None,
    top: int = 10,
    out: PathLike | None = None,
    allow: Any = None,
    deny: Any = None,
    item_names: Any = None,
    raw_ids: bool = False,
    skip_bad_rows: PathLike | None = None,
    **resources: Unpack[Resources],
) -> SimilarResult:
    """List the nearest other items to some items, or to every item, by their vectors' cosine.

    The lists are exact. The model and two more copies of its item vectors must fit in `memory`.

    Args:
        model: The model's path.
        item: An item's id, or a list of them. Each must be in the model.
        item_list: A table of items, in place of `item`. Unknown ones are skipped, with a warning.
        top: The length of each list.
        out: A .csv, .tsv, .parquet or .jsonl file. Without it, the rows are returned.
        allow: A table or list of the only items that may be on a list.
        deny: A table or list of items that may not.
        item_names: A table of (id, name), for the columns `item_name` and `similar_name`.
        raw_ids: In CSV and TSV, do not guard ids that a spreadsheet would run.
        skip_bad_rows: A file to set bad rows aside in, rather than stop at the first.
        resources: `memory`, `threads`, `scheduler` and `scratch`.
    """
    if item is not None and item_list is not None:
        raise InputError(
            "Give --item or --item-list, not both. With neither, every item is listed."
        )
    check_count("--top", top)
    inputs = [item_names, *tables_only(item_list, allow, deny)]
    output = choose_output(out, skip_bad_rows, inputs, raw_ids=raw_ids)
    with open_setup([model], None, output.target, skip_bad_rows, resources) as setup:
        held = setup.scoring_bytes() + 2 * vector_bytes(setup.model)
        items = read_items(setup, allow=allow, deny=deny, names=item_names)
        if item is None and item_list is None:
            wanted = np.arange(setup.model.facts.items, dtype=np.int32)
        else:
            wanted = items_to_describe(setup, item, item_list, items.ids)
        top = min(int(top), setup.model.facts.items)
        text_bytes = items.longest(len(wanted)) + items.longest(top)
        held += items.nbytes + int(output.held_bytes(len(wanted) * top, text_bytes))
        each = _OUTPUT_BYTES + _BYTES_PER_PLACE * top
        runtime = setup.allowance.settle(held, each, output.job_name("Finding similar items"))

        eligible = write_array(runtime.new_folder(), items.eligible.view(np.uint8))
        search = _Search(setup.model, eligible, top)
        step = max(min(_ROWS_PER_TASK // top, _MOST_ITEMS_PER_TASK), 1)
        shares = [wanted[at : at + step] for at in range(0, len(wanted), step)]
        columns = {"item": pa.string(), "rank": pa.int32(), "similar": pa.string()}
        columns["score"] = pa.float32()
        columns |= dict.fromkeys(("item_name", "similar_name") if items.names else (), pa.string())
        rows = listed = 0
        with (
            output.open(schema := pa.schema(columns)) as writer,
            progress.stage("Comparing items", len(shares)) as advance,
        ):
            found = runtime.stream(
                (partial(search.nearest, one) for one in shares), "Comparing items"
            )
            for some, (lists, ranks, others, scores) in zip(shares, found, strict=True):
                ids, sides = items.ids.text, (some[lists], others)
                named = [items.names.column(side) for side in sides] if items.names else []
                values: list[Column] = [
                    Picked(ids, sides[0]),
                    ranks,
                    Picked(ids, others),
                    scores,
                    *named,
                ]
                for table in as_tables(schema, values):
                    writer.write(table)
                rows, listed = rows + len(ranks), listed + int((ranks == 1).sum())
                advance(1)
    result: SimilarResult = {
        "out": output.url,
        "model": record_of(setup.model),
        "items": len(wanted),
        "items_without_rows": len(wanted) - listed,
        "rows": rows,
        "guarded_ids": output.guarded_ids,
        "inputs": setup.reader.summaries,
        "timing": runtime.timing(),
    }
    if output.target is None:
        result["similar"] = output.table
    return result


@dataclass(frozen=True)
class _Search:
    model: StoredModel
    eligible: Array
    top: int
    memo: Memo = field(default_factory=Memo)

    def nearest(self, items: np.ndarray) -> tuple[np.ndarray, ...]:
        return list_rows(*self.memo.get("items", self._load).nearest(items, self.top))

    def _load(self) -> SimilarItems:
        return SimilarItems(Scorer(load_model(self.model), self.eligible.read().view(bool)))
