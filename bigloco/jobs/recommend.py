"""`recommend`: the top items for any number of users."""

import os
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from bigloco.errors import InputError
from bigloco.model.stored import StoredModel, pinned_model
from bigloco.runtime import budget, progress
from bigloco.runtime.executor import Resources, Runtime, open_runtime
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.scoring.scorer import scorer_bytes
from bigloco.serving import users as audiences
from bigloco.serving.job import Job, JobModel
from bigloco.serving.names import read_names
from bigloco.serving.parts import write_parts
from bigloco.serving.users import UserSet, translate
from bigloco.store.arrays import write_array
from bigloco.store.ids import Ids
from bigloco.store.snapshot import pinned
from bigloco.store.store import Store
from bigloco.tables.reader import Reader, open_reader
from bigloco.tables.schema import Schema
from bigloco.tables.writer import check_output, open_writer, unguarded

#: A task's output, and that of the tasks whose results wait to be written.
_OUTPUT_BYTES = 70 * budget.MB
_BYTES_PER_ROW = 100


def recommend(
    model: PathLike,
    pages: Any = None,
    *,
    store: PathLike | None = None,
    friends: Any = None,
    top: int = 10,
    out: PathLike | None = None,
    users: Any = None,
    allow: Any = None,
    deny: Any = None,
    exclude: Any = None,
    warm_model: PathLike | None = None,
    item_names: Any = None,
    raw_ids: bool = False,
    overwrite: bool = False,
    skip_bad_rows: PathLike | None = None,
    **resources: Unpack[Resources],
) -> dict[str, Any]:
    """Score the users in tables of likes, or in a store, and return a summary.

    `out` is a .csv, .tsv, .parquet or .jsonl file, or a folder for resumable Parquet parts.
    Without it, the summary holds an Arrow table as "recommendations". The model must fit in
    `memory`; the users' likes need not.
    """
    if (store is None) == (pages is None and friends is None):
        raise InputError("Give either --pages (or --friends) or --store, to say whom to score.")
    if users is not None and store is None:
        raise InputError("--users chooses among a store's users, so it needs --store.")
    if top < 1:
        raise InputError(f"--top must be at least 1, not {top}.")
    if out == "-":
        raise InputError(
            "To print the recommendations, leave out --out; --json gives them as JSON."
        )
    target = None if out is None else locate(out)
    as_folder = bool(
        target
        and ("." not in target.name or os.fspath(out or "").endswith("/") or target.is_folder())
    )
    if target and not as_folder:
        check_output(target, pages, friends, users, allow, deny, exclude, item_names, skip_bad_rows)
    with ExitStack() as stack:
        models = [stack.enter_context(pinned_model(path)) for path in (warm_model, model) if path]
        if warm_model and not models[0].facts.is_warm:
            raise InputError(
                "--warm-model takes a model of purchases, such as als or lfm, but "
                f"{warm_model} is {models[0].facts.method}."
            )
        data = [Store(stack.enter_context(pinned(store, "store")))] if store else []
        reads = [one.snapshot.folder for one in models] + [one.snapshot.folder for one in data]
        runtime = stack.enter_context(open_runtime(reads=reads, writes=target, **resources))
        held = sum(map(scorer_bytes, models)) + sum(4 * one.facts.pages for one in data)
        runtime = runtime.narrowed(held, _OUTPUT_BYTES, "Scoring with this model")

        with open_reader(skip_bad_rows) as reader:
            if data:
                everyone = any(one.facts.is_warm for one in models)
                whom = ("all" if everyone else "cold") if users is None else users
                audience = audiences.from_store(runtime, reader, models[-1], data[0], whom)
            else:
                audience = audiences.from_tables(runtime, reader, models[-1], pages, friends)
            warm, lineage = models[0].facts, data[0].facts.lineage if data else []
            # The store that a model was fitted on already bars its purchases.
            if warm.is_warm and warm.trained_on.token not in lineage:
                audience = audiences.without_purchases(audience, runtime, models[0])
            audience, legs = _apply_filters(
                models, audience, runtime, reader, allow, deny, exclude, item_names
            )
        budget.release_freed_memory()
        if not audience.size:
            hint = (
                " The store has no cold users; try --users all." if data and users is None else ""
            )
            progress.log.warning(f"There are no users to score.{hint}")

        job, extra = Job(audience, legs, top), {}
        if target and as_folder:
            counts = write_parts(job, target, runtime, overwrite)
        elif target:
            with open_writer(target, job.schema, raw_ids) as writer:
                counts = _stream(job, runtime, writer.write)
            counts["guarded_ids"] = writer.guarded
        else:
            rows = audience.size * min(top, models[-1].facts.items)
            runtime = runtime.narrowed(
                held + rows * _BYTES_PER_ROW, _OUTPUT_BYTES, "Scoring without --out"
            )
            tables = [job.schema.empty_table()]
            counts = _stream(job, runtime, tables.append)
            extra = {"recommendations": pa.concat_tables(tables)}
    return {**_summary(audience, counts, target), "inputs": reader.summaries, **extra}


def _stream(job: Job, runtime: Runtime, write: Any) -> Counter[str]:
    ranges = job.ranges()
    total: Counter[str] = Counter()
    with progress.stage("Scoring", len(ranges)) as advance:
        for table, counts in runtime.stream(partial(job.score, *one) for one in ranges):
            if len(table):
                write(table)
            total += counts
            advance(1)
    return total


def _summary(audience: UserSet, counts: Counter[str], target: Location | None) -> dict[str, Any]:
    sources = {name[3:]: count for name, count in counts.items() if name.startswith("by ")}
    rest = {name: count for name, count in counts.items() if not name.startswith("by ")}
    return {
        "out": target and target.url,
        "users": audience.size,
        "rows": 0,
        "users_by_source": sources,
        **rest,
        "unknown_pages": audience.dropped + counts["unknown_pages"],
    }


def _apply_filters(
    models: list[StoredModel],
    audience: UserSet,
    runtime: Runtime,
    reader: Reader,
    allow: Any,
    deny: Any,
    exclude: Any,
    names: Any,
) -> tuple[UserSet, list[JobModel]]:
    """Read the filters and names once, for the items of all models together."""
    every = Ids()
    numbers = [every.add(model.items.load().text) for model in models]
    if exclude is not None:
        audience = audiences.with_exclusions(audience, runtime, reader, exclude, every)
    eligible = np.full(len(every), allow is None)
    for option, table, value in (("--allow", allow, True), ("--deny", deny, False)):
        listed = matched = 0
        for batch in reader.read(table, Schema(option, ("item",))):
            found = every.find(unguarded(batch["item"], every))
            eligible[found[found >= 0]] = value
            listed, matched = listed + len(found), matched + int((found >= 0).sum())
        if listed and not matched and value:
            raise InputError(
                "The model knows none of the items in --allow. Its ids include "
                f"{every.names(np.arange(min(len(every), 3)))}."
            )
        if matched < listed:
            progress.log.warning(
                f"{listed - matched:,} of the {listed:,} items in {option} are not in the model."
            )
    named = None if names is None else read_names(reader, names, "--item-names", every)

    legs = []
    for model, mine in zip(models, numbers, strict=True):
        item_numbers = translate(audience.items, every.take(mine))
        leg = JobModel(
            model,
            write_array(runtime.new_folder(), eligible[mine].view(np.uint8)),
            write_array(runtime.new_folder(), item_numbers),
        )
        if model.facts.is_warm:
            found = translate(audience.users, audiences.load_inputs(model, runtime))
            if len(found) and found.max() < 0 and model is models[-1]:
                raise InputError(
                    f"The model {model.snapshot.root} knows none of the store's users. "
                    "Fit it on this store."
                )
            leg = replace(leg, user_numbers=write_array(runtime.new_folder(), found))
        if model is not models[-1] and eligible[mine].sum() < eligible.sum():
            leg = replace(leg, lacks_items=True)
        if named:
            leg = replace(leg, item_names=Ids(named.take(mine)).save(runtime.new_folder()))
        legs.append(leg)
    return audience, legs
