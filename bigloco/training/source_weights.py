"""A weight for each source of pages, where there are several."""

from collections.abc import Callable

import numpy as np

from bigloco.errors import InputError
from bigloco.model.facts import Settings
from bigloco.store.store import Store
from bigloco.training.search import Search

_LIGHTEST, _HEAVIEST = 0.01, 100
#: Tuning halves or doubles one weight at a time, up to this many times, and only for a clear gain.
_MOST_STEPS, _CAUTION = 3, 1.0


def parse_weights(text: str | None, sources: list[str]) -> np.ndarray:
    """From text such as "friends=2,tags=0.5". A source that it does not name has a weight of 1."""
    weights = np.ones(len(sources), np.float32)
    for part in filter(str.strip, (text or "").split(",")):
        name, _, number = map(str.strip, part.partition("="))
        try:
            weights[sources.index(name)] = weight = float(number)
        except ValueError:
            weight = np.nan
        if not _LIGHTEST <= weight <= _HEAVIEST:
            raise InputError(
                f"--source-weights: {part!r} is not like {sources[0]}=2, with a weight from "
                f"{_LIGHTEST} to {_HEAVIEST}. The sources are {', '.join(sources)}."
            )
    return weights


def page_weights(store: Store, text: str) -> np.ndarray:
    """Each page's weight, by its source."""
    weights: np.ndarray = parse_weights(text, store.facts.sources)[
        store.stored_ids("pages").source.read()
    ]
    return weights


def choose_weights(sources: list[str], judge: Callable[[str], np.ndarray]) -> str:
    """The best weights that a climb finds. `judge` fits a model for each, and scores its users."""

    def written(weights: dict[str, float]) -> Settings:
        return {"text": ",".join(f"{name}={weight:g}" for name, weight in weights.items())}

    search, best = Search(lambda settings: judge(settings["text"])), dict.fromkeys(sources, 1.0)
    # Of two sources, a change in one is the opposite change in the other.
    for name in sources[len(sources) == 2 :]:
        for factor in (2, 0.5):
            start = best
            for _ in range(_MOST_STEPS):
                moved = best | {name: best[name] * factor}
                if search.gain(written(moved), written(best), _CAUTION) <= 0:
                    break
                best = moved
            if best != start:
                break
    return str(written(best)["text"])
