"""What every command that uses a model opens first: its models, its store and its machine."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from bigloco.errors import InputError
from bigloco.model.stored import StoredModel, pinned_model
from bigloco.runtime import budget
from bigloco.runtime.executor import Resources, Runtime, open_runtime
from bigloco.runtime.location import Location, PathLike
from bigloco.runtime.progress import log
from bigloco.scoring.scorer import scorer_bytes
from bigloco.serving.allowance import Allowance
from bigloco.store.snapshot import pinned
from bigloco.store.store import Store
from bigloco.tables.reader import Reader, open_reader


class ModelRecord(TypedDict):
    """Which model wrote an output."""

    path: str
    method: str
    #: Differs after each `fit` and `update`.
    generation: str
    #: The revision of the store that it was fitted on.
    store_revision: int


def record_of(model: StoredModel) -> ModelRecord:
    return {
        "path": model.snapshot.root.url,
        "method": model.facts.method,
        "generation": model.snapshot.generation,
        "store_revision": model.facts.trained_on.revision,
    }


@dataclass(frozen=True)
class Setup:
    #: A warm model, if there is one, comes before the main one.
    models: list[StoredModel]
    store: Store | None
    runtime: Runtime
    reader: Reader
    allowance: Allowance

    @property
    def model(self) -> StoredModel:
        return self.models[-1]

    def scoring_bytes(self, scaled: bool = False) -> int:
        """The models' scorers, and the arrays that translate the store's numbers to theirs."""
        translated = self.store.facts.pages + 2 * self.store.facts.items if self.store else 0
        return sum(scorer_bytes(model, scaled) for model in self.models) + 4 * translated

    @property
    def outdated(self) -> list[StoredModel]:
        """The models that were not fitted on the store as it now is."""
        token = self.store and self.store.facts.version.token
        return [model for model in self.models if token not in (None, model.facts.trained_on.token)]


@contextmanager
def open_setup(
    models: Sequence[PathLike],
    store: PathLike | None,
    writes: Location | None,
    skip_bad_rows: PathLike | None,
    resources: Resources,
    refuses_cluster: str | None = None,
) -> Iterator[Setup]:
    """A command that runs on one machine only gives its name as `refuses_cluster`."""
    with ExitStack() as stack:
        stored = [stack.enter_context(pinned_model(path)) for path in models]
        data = None if store is None else Store(stack.enter_context(pinned(store, "store")))
        reads = [one.snapshot.folder for one in (*stored, data) if one]
        runtime = stack.enter_context(
            open_runtime(reads=reads, writes=writes, refuses_cluster=refuses_cluster, **resources)
        )
        reader = stack.enter_context(open_reader(skip_bad_rows))
        allowance = Allowance(runtime, budget.OVERHEAD + sum(map(scorer_bytes, stored)))
        reader.reserve = allowance.hold_matrix
        setup = Setup(stored, data, runtime, reader, allowance)
        for model in setup.outdated:
            assert data
            log.warning(_outdated_note(model, data))
        yield setup


def _outdated_note(model: StoredModel, store: Store) -> str:
    fitted, name = model.facts.trained_on, model.snapshot.root
    if fitted.token not in store.facts.lineage:
        return (
            f"The model {name} is older than this store, or was fitted on another. If it is this "
            "store's model, run `bigloco update`."
        )
    return (
        f"The model {name} is older than its store: it was fitted at revision {fitted.revision}, "
        f"and the store is at {store.facts.revision}. Run `bigloco update`, so that it learns "
        "the new items and pages."
    )


def vector_bytes(model: StoredModel) -> int:
    """The size of a model's item vectors. Refuses a model that has none."""
    if "factors/items" not in model.snapshot:
        raise InputError(
            f"A {model.facts.method} model has no factors, so its items have no vectors. "
            "Fit one that has, such as loco or als."
        )
    names = ("factors/items", "history/factors")
    return sum(model.snapshot.array(name).nbytes for name in names if name in model.snapshot)


def check_count(option: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{option} must be a whole number of at least 1, not {value!r}.")
