"""The estimator itself."""

import sys
from collections.abc import Sequence
from inspect import signature
from numbers import Integral
from typing import Any, Self

import numpy as np

from bigloco.configs.keywords import MethodOptions, spelled_out
from bigloco.configs.registry import METHODS, OPTIONS, methods_taking
from bigloco.errors import BiglocoError, InputError
from bigloco.estimator.inputs import Wide, as_store, is_store
from bigloco.ingestion.pairs import inverse
from bigloco.jobs.fit import fit
from bigloco.jobs.ingest import ingest
from bigloco.kernels.block import Block
from bigloco.model.model import Inputs
from bigloco.runtime.executor import open_runtime
from bigloco.runtime.location import PathLike
from bigloco.scoring.metrics import DEPTH, average_precision, hits
from bigloco.serving.numbering import renumbered, store_pages, translate, united
from bigloco.serving.recommender import load_model
from bigloco.store.ids import Ids
from bigloco.store.wanted import wanted_purchases


class NotFittedError(BiglocoError, ValueError, AttributeError):
    """The estimator was used before `fit`."""


def _not_fitted() -> NotFittedError:
    """In a program that uses scikit-learn, it is that library's error as well."""
    theirs = [
        sys.modules[name].NotFittedError for name in {"sklearn.exceptions"} & set(sys.modules)
    ]
    error: NotFittedError = type("NotFittedError", (NotFittedError, *theirs), {})(
        "This LoCo is not fitted yet. Call fit first."
    )
    return error


class _Settings:
    """The options of the methods that read likes, beyond those that `LoCo` names itself."""

    __annotations__ = {
        name: kind
        for name, kind in MethodOptions.__annotations__.items()
        if name not in ("rank", "penalty", "weighting", "intercept", "seed")
        if any(not METHODS[one].path.startswith("warm.") for one in methods_taking(name))
    }


class LoCo:
    """Predicts purchases y (users × items) from likes X (users × pages).

    Matrices may be numpy, scipy.sparse, pydata sparse, dask arrays of those, or data frames. A
    store may stand in for them; then columns are in the order of its `ids`, and any later store
    is matched by id. Parameters are those of `bigloco.fit`, and one left at None is tuned.

    `fit` keeps to `memory`. The fitted model, and whatever is scored, are held whole.

    Attributes, after `fit`:
        model_: A `Recommender` in memory.
        facts_: What `bigloco.fit` returned.
        settings_: What was given or tuned. As parameters, they give this model again.
        n_features_in_, n_items_: The columns of X and of y.
        feature_names_in_, item_names_: Their names, if they came in data frames.
    """

    @spelled_out(_Settings)
    def __init__(
        self,
        rank: int | Sequence[int] | None = None,
        penalty: float | Sequence[float] | None = None,
        weighting: str = "balanced",
        intercept: float | None = None,
        method: str = "loco",
        seed: int = 0,
        memory: int | str | None = None,
        threads: int | None = None,
        scheduler: Any = None,
        scratch: PathLike | None = None,
        **settings: Any,
    ) -> None:
        """Beside those that every method shares, it takes these settings."""
        self.rank, self.penalty, self.weighting = rank, penalty, weighting
        self.intercept, self.method, self.seed = intercept, method, seed
        self.memory, self.threads, self.scheduler, self.scratch = (
            memory,
            threads,
            scheduler,
            scratch,
        )
        vars(self).update({name: OPTIONS[name][1] for name in _Settings.__annotations__})
        self.set_params(**settings)

    def __repr__(self) -> str:
        usual = LoCo().get_params()
        given = [f"{k}={v!r}" for k, v in self.get_params().items() if repr(v) != repr(usual[k])]
        return f"{type(self).__name__}({', '.join(given)})"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in signature(LoCo).parameters}

    def set_params(self, **params: Any) -> Self:
        if unknown := sorted(set(params) - set(self.get_params())):
            raise InputError(f"LoCo has no parameter {unknown[0]!r}.")
        vars(self).update(params)
        return self

    def __sklearn_clone__(self) -> Self:
        """Clones share a dask client, which cannot be copied."""
        return type(self)(**self.get_params())

    def __getstate__(self) -> dict[str, Any]:
        """A dask client or cluster cannot be pickled either, so its scheduler's address goes."""
        scheduler = getattr(self.scheduler, "scheduler", self.scheduler)
        return vars(self) | {"scheduler": getattr(scheduler, "address", scheduler)}

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        targets = TargetTags(required=True, multi_output=True, single_output=False)
        floats = TransformerTags(preserves_dtype=["float32"])
        return Tags(None, targets, floats, input_tags=InputTags(sparse=True))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Each call starts afresh. Matrices pass through a temporary store, a block at a time."""
        _check_pair(X, y)
        matrices = [] if is_store(X) else [Wide.of(X, "X"), Wide.of(y, "y")]
        for one in matrices:
            one.check_rows(matrices[0])
            for size, what in zip(one.matrix.shape, ("sample", "feature"), strict=True):
                if not size:
                    raise InputError(
                        f"{one.label} has 0 {what}(s) (shape={one.matrix.shape}) while a minimum "
                        "of 1 is required."
                    )
        with open_runtime(scratch=self.scratch, threads=self.threads) as runtime:
            store, path = (runtime.new_folder().url for _ in range(2))
            if matrices:
                likes, purchases = (one.matrix for one in matrices)
                ingest(store, likes, purchases, memory=self.memory, threads=self.threads)
            facts = fit(store if matrices else X, path, **self.get_params())
            model = load_model(path)
        if model.facts.is_warm:
            raise InputError(
                f"The estimator predicts from likes, which {self.method} does not read."
            )
        self.model_, self.facts_, self.settings_ = model, facts, dict(model.facts.settings)
        sizes = [one.matrix.shape[1] for one in matrices] or [model.facts.pages, model.facts.items]
        self.n_features_in_: int = sizes[0]
        self.n_items_: int = sizes[1]
        self._has_ids = not matrices
        self._names = [one.names for one in matrices] or [None, None]
        # Friend votes add pages of their own, which no column stands for.
        self._pages = inverse(self._columns(model.inputs)[: sizes[0]], sizes[0])
        self._items = self._columns(model.items)
        for name, names in zip(("feature_names_in_", "item_names_"), self._names, strict=True):
            vars(self).pop(name, None)
            vars(self).update({name: np.array(names, object)} if names else {})
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Users × rank: the embeddings of their likes."""
        rows = self._inputs(X, None)[0]
        if self.model_.scorer.item_factors is None:
            raise InputError(f"{self.method} has no embeddings.")
        return self.model_.scorer.features(rows)

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        return self.fit(X, y).transform(X)

    def predict(self, X: Any, *, items: Any = None) -> np.ndarray:
        """Users × items: the scores that `recommend` ranks by, in 4 bytes each.

        `items` holds what these users are known to have bought, with y's columns. A user of whom
        the model knows nothing gets each item's popularity. An item that nobody bought scores 0.
        """
        rows = self._inputs(X, items)[0]
        scores = np.zeros((rows.rows, self.n_items_), np.float32)
        scores[:, self._items] = self.model_.scorer.whole_scores(rows)
        return scores

    def recommend(
        self, X: Any, top: int = 10, *, items: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Users × top: the best items' columns, and their scores.

        The known purchases in `items` inform a list and are never in it. A list that runs out of
        items ends in the column -1 and the score NaN.
        """
        if not isinstance(top, Integral) or top < 1:
            raise InputError(f"top must be a whole number of at least 1, not {top!r}.")
        rows, bought = self._inputs(X, items)
        columns, scores, _ = self.model_.scorer.top(rows, top, bought)
        return np.append(self._items, -1)[columns], np.where(columns < 0, np.nan, scores)

    def score(self, X: Any, y: Any = None, *, items: Any = None) -> float:
        """mAP@100 over the users who have a wanted purchase in y that is not known from `items`."""
        _check_pair(X, y)
        rows, bought = self._inputs(X, items)
        _, truth = self._purchases(X if y is None else y, "y", X, rows.rows)
        truth = united([truth], truth.rows, without=[bought])
        if not len(buyers := np.flatnonzero(truth.counts)):
            raise InputError("y needs a purchase that is left to be found.")
        lists = self.model_.scorer.top(rows.take(buyers), DEPTH, bought.take(buyers)).items
        return float(
            average_precision(hits(lists, truth.take(buyers)), truth.counts[buyers]).mean()
        )

    def _columns(self, ids: Ids) -> np.ndarray:
        """The caller's column for each of the model's pages or items."""
        return np.arange(len(ids)) if self._has_ids else np.array(ids.text.to_list(), np.int64)

    def _inputs(self, X: Any, items: Any) -> tuple[Inputs, Block]:
        """What the model reads, and the items that it must leave out."""
        if not hasattr(self, "model_"):
            raise _not_fitted()
        model = self.model_
        if not is_store(X):
            block, pages = Wide.of(X, "X").block(self.n_features_in_, self._names[0]), self._pages
        elif self._has_ids:
            store = as_store(X)
            block = store.relation("likes").by_user.load()
            pages = store_pages(store, model.inputs, model.facts.sources)
        else:
            raise InputError(
                "This LoCo was fitted on matrices, so it has no ids to match with a store's. "
                "Pass a matrix with the same columns."
            )
        likes = renumbered(block, pages)
        if items is None:
            return Inputs.of(likes=likes), Block.empty(likes.rows)
        bought, liked = (
            one.keep(one.indices < len(self._items))
            for one in self._purchases(items, "items", X, likes.rows)
        )
        return Inputs.of(likes=likes, purchases=liked), bought

    def _purchases(self, data: Any, label: str, X: Any, users: int) -> tuple[Block, Block]:
        """All the purchases and the wanted ones. Items that the model lacks come after its own."""
        if not is_store(data):
            wide = Wide.of(data, label)
            wide.check_rows(
                Wide(np.empty((users, 0)), "X", index=X.index if hasattr(X, "iloc") else None)
            )
            block = wide.block(self.n_items_, self._names[1])
            blocks, numbers = (
                [block, block.keep(block.values > 0)],
                inverse(self._items, self.n_items_),
            )
        elif is_store(X) and (store := as_store(data)).facts == as_store(X).facts:
            line = self.model_.facts.min_rating
            relations = [store.relation("purchases"), wanted_purchases(store, line)]
            blocks = [relation.by_user.load() for relation in relations]
            numbers = translate(store.stored_ids("items"), self.model_.items)
        else:
            raise InputError(f"{label} can be a store only if X is the same store.")
        numbers[numbers < 0] = len(self._items) + np.arange((numbers < 0).sum())
        bought, liked = (united([renumbered(block, numbers)], users) for block in blocks)
        return bought, liked


def _check_pair(X: Any, y: Any) -> None:
    if is_store(X) != (y is None):
        lacks = "" if is_store(X) else " LoCo requires y to be passed, but the target y is None."
        raise InputError(f"Pass a store alone, or matrices of likes and purchases.{lacks}")
