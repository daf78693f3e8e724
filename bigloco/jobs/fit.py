"""`fit`: tune, fit on all warm users, and publish the model."""

import os
from typing import Any, Literal, TypedDict, Unpack, overload

from bigloco.configs.keywords import MethodOptions, spelled_out
from bigloco.configs.option import Config
from bigloco.configs.registry import Options, entry_of
from bigloco.errors import InputError, StorageError
from bigloco.jobs.publishing import publish
from bigloco.jobs.results import FitResult
from bigloco.methods.registry import method_named, warn_of_unused
from bigloco.model.stored import StoredModel
from bigloco.runtime.executor import Resources, open_runtime
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.store.snapshot import Snapshot, pinned
from bigloco.store.store import Store
from bigloco.store.transaction import transaction
from bigloco.training.data import Training
from bigloco.training.method import Method
from bigloco.training.request import Request
from bigloco.training.train import train
from bigloco.training.tuning import ceilings_of


class FitKeywords(MethodOptions, Resources, total=False):
    """The methods' options, and the machine's."""


class FitPlan(TypedDict):
    """What a fit would do, up to the first rank that it would try."""

    model: str
    dry_run: bool
    method: str
    rank: int | None
    penalty: float | tuple[float, ...] | None
    #: The names of the settings that would be tuned.
    tunes: list[str]
    plan: dict[str, Any]


@overload
def fit(
    store: PathLike, model: PathLike | None = None, *, method: str = "loco",
    dry_run: Literal[False] = False, **options: Unpack[FitKeywords],
) -> FitResult: ...  # fmt: skip
@overload
def fit(
    store: PathLike, model: PathLike | None = None, *, method: str = "loco",
    dry_run: Literal[True], **options: Unpack[FitKeywords],
) -> FitPlan: ...  # fmt: skip
@spelled_out(FitKeywords)
def fit(
    store: PathLike,
    model: PathLike | None = None,
    *,
    method: str = "loco",
    dry_run: bool = False,
    **options: Unpack[FitKeywords],
) -> FitResult | FitPlan:
    """Fit a model on a store's warm users, tuning whatever is not given.

    The result's "settings", passed back as keywords, give the same model without tuning.

    store: The path of the store.
    model: Where the model goes; by default beside the store, as data.model.zarr for data.zarr. It
        replaces an older one only once it is complete.
    method: "loco", or another method's name.
    dry_run: Only return the plan: memory, scratch space and passes.
    memory, threads, scheduler, scratch: See `Resources`.
    """
    chosen, resources = Options.split(options)
    entry_of(method)
    with pinned(store, "store") as snapshot:
        target, reads = locate(model) if model else default_model_path(store), [snapshot.folder]
        if target == snapshot.root or target.url.startswith(snapshot.root.url + "/"):
            raise InputError(
                f"The model cannot go in the store {snapshot.root}. Pass another --model."
            )
        if dry_run:
            with open_runtime(reads=reads, writes=target, **resources) as runtime:
                data = Training(Store(snapshot), runtime, chosen)
                return _preview(method_named(method, data)(data), target)
        with transaction(target, "model") as writing:
            if not model:
                _refuse_other_method(writing.previous, method)
            with open_runtime(reads=reads, writes=target, resumable=True, **resources) as runtime:
                data = Training(Store(snapshot), runtime, chosen, resumable=True)
                kind = method_named(method, data)
                warn_of_unused([kind], data)
                return publish(train(kind, data), writing, target)


def default_model_path(store: PathLike) -> Location:
    """data.zarr gives data.model.zarr, beside the store as it was named even if that is a link."""
    return locate(os.fspath(store).rstrip("/").removesuffix(".zarr") + ".model.zarr")


def _refuse_other_method(previous: Snapshot | None, method: str) -> None:
    if previous and (other := StoredModel(previous).facts.method) != method:
        raise StorageError(
            f"{previous.root} holds a {other} model, which a {method} model would replace. Pass "
            f"--model with another path, or --model {previous.root} to replace it."
        )


def _preview(method: Method[Config], target: Location) -> FitPlan:
    request = Request.of(method)
    rank = ceilings_of(method, request)[0]
    return {
        "model": target.url,
        "dry_run": True,
        "method": method.name,
        "rank": rank or None,
        "penalty": method.data.options.given.get("penalty"),
        "tunes": [*request.listed, *request.free],
        "plan": method.at_rank(rank, scored=request.tunes).plan.describe(),
    }
