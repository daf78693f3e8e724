"""Out-of-core cold-start recommendation. Each command is a function of the same name here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from bigloco.demonstration import demo
    from bigloco.errors import BiglocoError
    from bigloco.estimator import LoCo
    from bigloco.evaluation.evaluate import evaluate
    from bigloco.fitting import fit
    from bigloco.ingestion.ingest import ingest
    from bigloco.scoring.explain import explain
    from bigloco.scoring.export import export
    from bigloco.scoring.online import Recommender, load_model
    from bigloco.scoring.predict import predict
    from bigloco.scoring.recommend import recommend
    from bigloco.store.inspection import info, verify
    from bigloco.store.store import Store, open_store
    from bigloco.tables.source import Source
    from bigloco.updating import update

__all__ = [
    "BiglocoError", "LoCo", "Recommender", "Source", "Store", "demo", "evaluate", "explain",
    "export", "fit", "info", "ingest", "load_model", "open_store", "predict", "recommend",
    "update", "verify",
]  # fmt: skip

# A name is imported when it is first used, so that `bigloco --help` loads no heavy library.
_HOMES = {
    "BiglocoError": "errors",
    "LoCo": "estimator",
    "Recommender": "scoring.online",
    "Source": "tables.source",
    "Store": "store.store",
    "demo": "demonstration",
    "evaluate": "evaluation.evaluate",
    "explain": "scoring.explain",
    "export": "scoring.export",
    "fit": "fitting",
    "info": "store.inspection",
    "ingest": "ingestion.ingest",
    "load_model": "scoring.online",
    "open_store": "store.store",
    "predict": "scoring.predict",
    "recommend": "scoring.recommend",
    "update": "updating",
    "verify": "store.inspection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bigloco' has no attribute {name!r}")
    return getattr(import_module(f"bigloco.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
