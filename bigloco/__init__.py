"""Out-of-core cold-start recommendation. Each command is a function of the same name here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from bigloco.errors import BiglocoError
    from bigloco.estimator import LoCo
    from bigloco.jobs.demo import demo
    from bigloco.jobs.evaluate import evaluate
    from bigloco.jobs.explain import explain
    from bigloco.jobs.export import export
    from bigloco.jobs.fit import fit
    from bigloco.jobs.ingest import ingest
    from bigloco.jobs.inspection import info, verify
    from bigloco.jobs.predict import predict
    from bigloco.jobs.recommend import recommend
    from bigloco.jobs.update import update
    from bigloco.serving.recommender import Recommender, load_model
    from bigloco.store.store import Store, open_store
    from bigloco.tables.source import Source

__all__ = [
    "BiglocoError", "LoCo", "Recommender", "Source", "Store", "demo", "evaluate", "explain",
    "export", "fit", "info", "ingest", "load_model", "open_store", "predict", "recommend",
    "update", "verify",
]  # fmt: skip

# A name is imported when it is first used, so that `bigloco --help` loads no heavy library.
_HOMES = {
    "BiglocoError": "errors",
    "LoCo": "estimator",
    "Recommender": "serving.recommender",
    "Source": "tables.source",
    "Store": "store.store",
    "demo": "jobs.demo",
    "evaluate": "jobs.evaluate",
    "explain": "jobs.explain",
    "export": "jobs.export",
    "fit": "jobs.fit",
    "info": "jobs.inspection",
    "ingest": "jobs.ingest",
    "load_model": "serving.recommender",
    "open_store": "store.store",
    "predict": "jobs.predict",
    "recommend": "jobs.recommend",
    "update": "jobs.update",
    "verify": "jobs.inspection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bigloco' has no attribute {name!r}")
    return getattr(import_module(f"bigloco.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
