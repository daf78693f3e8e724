"""`demo`: ingest, fit and recommend on a small, synthetic bookshop."""

import csv
import tempfile
from itertools import product
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from bigloco.configs.keywords import spelled_out
from bigloco.errors import StorageError
from bigloco.jobs.fit import fit
from bigloco.jobs.ingest import ingest
from bigloco.jobs.recommend import recommend
from bigloco.runtime.executor import Resources
from bigloco.runtime.location import PathLike

_TASTES = {
    "space": ["Astronomy", "Rockets", "Mars", "Telescopes", "Black Holes"],
    "food": ["Baking", "Sourdough", "Street Food", "Spices", "Cheese"],
    "crime": ["Detectives", "Cold Cases", "Forensics", "Heists", "Spies"],
    "outdoors": ["Hiking", "Mountains", "Camping", "Rivers", "Wild Birds"],
    "history": ["Ancient Rome", "Castles", "Vikings", "Old Maps", "Pyramids"],
    "music": ["Jazz", "Guitars", "Opera", "Vinyl", "Choirs"],
}
_PAGE_FORMS = ["{} Daily", "{} Club", "We Love {}", "{} Forum"]
_BOOK_FORMS = ["{} for Beginners", "The Big Book of {}", "A Year of {}"]
_READERS, _NEW_READERS = 1500, 3


class NewUser(TypedDict):
    user: str
    likes: list[str]
    recommendations: list[str]


class DemoResult(TypedDict):
    """What `demo` returns."""

    synthetic: bool
    out: str | None
    users: int
    pages: int
    likes: int
    items: int
    purchases: int
    method: str
    rank: int | None
    penalty: float | None
    #: The held-out users' "map" and "popularity_map".
    validation: dict[str, float]
    new_users: list[NewUser]


def _choices(
    rng: np.random.Generator, forms: list[str], tastes: list[str], count: Any
) -> list[str]:
    """Mostly things to the reader's taste; the first subjects and forms are the most popular."""
    names, weights = [], []
    for (taste, subjects), (place, form) in product(_TASTES.items(), enumerate(forms)):
        names += [form.format(subject) for subject in subjects]
        weights += [(30 if taste in tastes else 1) / (2 + place + n) for n in range(len(subjects))]
    return list(map(str, rng.choice(names, count, False, np.divide(weights, sum(weights)))))


def _write(path: Path, thing: str, chosen: dict[str, list[str]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("user", thing), *((user, one) for user in chosen for one in chosen[user])]
        )
    return path


@spelled_out(Resources)
def demo(out: PathLike | None = None, **resources: Unpack[Resources]) -> DemoResult:
    """Ingest, fit and recommend on a small, synthetic bookshop.

    out: A new folder in which to keep the tables, the store and the model.
    memory, threads, scheduler, scratch: See `Resources`.
    """
    if out and Path(out).exists() and any(Path(out).iterdir()):
        raise StorageError(f"{out} is not empty. Name a new folder.")
    rng = np.random.default_rng(0)
    tastes = {
        f"reader-{n}": rng.choice(list(_TASTES), rng.integers(1, 3), replace=False).tolist()
        for n in range(_READERS)
    }
    likes = {
        user: _choices(rng, _PAGE_FORMS, mine, rng.integers(3, 12)) for user, mine in tastes.items()
    }
    books = {
        user: _choices(rng, _BOOK_FORMS, mine, rng.integers(1, 6)) for user, mine in tastes.items()
    }
    new = {
        f"new-reader-{n + 1}": _choices(rng, _PAGE_FORMS, [taste], 5)
        for n, taste in enumerate(list(_TASTES)[:_NEW_READERS])
    }
    with tempfile.TemporaryDirectory(dir=resources.get("scratch")) as temporary:
        folder = Path(out or temporary)
        folder.mkdir(parents=True, exist_ok=True)
        tables = (
            _write(folder / "likes.csv", "page", likes),
            _write(folder / "purchases.csv", "item", books),
        )
        stored = ingest(folder / "data.zarr", *tables, **resources)
        fitted = fit(folder / "data.zarr", **resources)
        rows = recommend(
            fitted["model"], _write(folder / "new_likes.csv", "page", new), top=5, **resources
        )["recommendations"].to_pylist()
    return {
        "synthetic": True,
        "out": str(out) if out else None,
        "users": stored["users"],
        "pages": stored["pages"],
        "likes": stored["likes"],
        "items": stored["items"],
        "purchases": stored["purchases"],
        "method": fitted["method"],
        "rank": fitted["rank"],
        "penalty": fitted["penalty"],
        "validation": {
            name: (fitted["validation"] or {})[name] for name in ("map", "popularity_map")
        },
        "new_users": [
            {
                "user": user,
                "likes": pages,
                "recommendations": [row["item"] for row in rows if row["user"] == user],
            }
            for user, pages in new.items()
        ],
    }
