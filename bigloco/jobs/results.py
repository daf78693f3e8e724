"""What `fit` and `update` return."""

from typing import Any, Literal, NotRequired, TypedDict

from bigloco.runtime.timing import Timing


class ModelSummary(TypedDict):
    """The main facts of a model. Each setting, and what its method reports, is also a key."""

    model: str
    method: str
    #: The warm users that it was fitted on, and the store's other counts.
    users: int
    pages: int
    likes: int
    items: int
    purchases: int
    sources: list[str]
    rank: int | None
    penalty: float | None
    seed: int
    #: What was given or tuned. Passed to `fit` as keywords, they give this model again.
    settings: dict[str, Any]
    #: The options that were given.
    options: dict[str, Any]
    #: If anything was tuned: the held-out "users", their "map" and "popularity_map", and "trials".
    validation: dict[str, Any] | None
    weighting: NotRequired[str]
    min_rating: NotRequired[float]
    passes: NotRequired[int]
    converged: NotRequired[bool]
    singular_values: NotRequired[list[float]]
    captured_energy: NotRequired[float]


class FitResult(ModelSummary):
    """What `fit` returns: the model's summary, and how the job went."""

    #: Memory, threads and scratch space.
    plan: dict[str, Any]
    #: How long its steps took, and how much of that ran on one thread.
    timing: Timing
    tuning_seconds: float
    fit_seconds: float
    #: The pass of the SVD that an interrupted run had reached, or 0.
    resumed_after_pass: int


class UpdateResult(ModelSummary):
    """What `update` returns: the model's summary, and what was done to it."""

    action: Literal["none", "incremental", "refit"]
    #: How much of the likes V has come to miss since the last full fit, if that was measured.
    drift: float | None
    #: The share by which the training data has grown since then.
    growth: NotRequired[float]
    changed_users: NotRequired[int]
    #: For a refit: why, and whether the settings were chosen afresh.
    reason: NotRequired[str]
    retuned: NotRequired[bool]
