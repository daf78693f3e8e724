"""What a model's manifest says about it."""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from bigloco.store.facts import Version
from bigloco.store.readings import Reading

#: What a model may read about a user: their likes, their purchases, or their own id.
Input = Literal["likes", "purchases", "user"]
Settings = dict[str, Any]


class Report(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a method tells of its fit. Each fills in the fields that apply to it."""

    #: Of the iteration: the SVD, alternating least squares or conjugate gradients.
    passes: int | None = None
    converged: bool | None = None
    last_change: float | None = None
    tolerance: float | None = None
    #: The objective at the end, or after each pass.
    objective: float | list[float] | None = None
    singular_values: list[float] | None = None
    #: The share of the weighted likes' squared norm that V holds, and the number of those likes.
    captured_energy: float | None = None
    training_likes: int | None = None
    #: For a model of ratings.
    mean_rating: float | None = None
    rating_spread: float | None = None
    rating_scale: list[float] | None = None
    #: For the neighbour methods: the length of a list, and which part of the votes holds ratings.
    neighbours: int | None = None
    ratings_in: Literal["links", "ballots"] | None = None
    #: For `lfm` and `pmf`.
    penalties: dict[str, float] | None = None
    precisions: dict[str, float] | None = None
    noise_variance: float | None = None
    log_posterior: float | None = None


class ModelFacts(Report, frozen=True, kw_only=True, omit_defaults=True):
    """A field that an older format lacks has a default."""

    method: str
    inputs: list[Input]
    #: The warm users that it was fitted on, and the store's other counts.
    users: int
    pages: int
    likes: int
    items: int
    purchases: int
    #: The store's sources of pages, and its relations that hold values.
    sources: list[str]
    valued: list[str]
    #: How each source was read, by its name.
    readings: dict[str, Reading] = field(default_factory=dict)
    trained_on: Version
    rank: int | None
    penalty: float | None
    seed: int
    weighting: str | None = None
    #: Ratings below this were not taken as purchases.
    min_rating: float | None = None
    #: What was given or tuned; passed to `fit`, they give this model again.
    settings: Settings
    #: The options that the user gave.
    options: dict[str, Any]
    validation: dict[str, Any] | None
    #: The number of warm users when the settings were last chosen.
    tuned_on: int | None = None
    #: The scalars of the model's parts, under the same paths as their arrays.
    parts: dict[str, Any]
    #: Since the last full fit, for a model that was updated in place.
    changed_users: int | None = None
    growth: float = 0.0
    drift: float = 0.0

    @property
    def is_warm(self) -> bool:
        """Whether it scores only the users that it was fitted on, by their ids."""
        return "user" in self.inputs

    def described(self) -> dict[str, Any]:
        """As `bigloco info --json` shows it, with each setting also under its own name."""
        return {**self.settings, **msgspec.to_builtins(self)}


def parse_facts(stored: dict[str, Any]) -> ModelFacts:
    """From the manifest of any format version."""
    if "reads" in stored:  # In version 1, all of a model's terms read the same input.
        read = "user" if stored["reads"] == "users" else "likes"
        parts = {
            name: {**part, "input": read} if name in ("factors", "votes") else part
            for name, part in stored["parts"].items()
        }
        stored = {**stored, "inputs": [read], "parts": parts}
    return msgspec.convert(stored, ModelFacts)
