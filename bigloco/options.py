"""What can be asked of a fit. The command line builds its options from this file."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from bigloco.errors import InputError

#: Each method's module and class, in `bigloco.methods`.
METHODS = {
    "loco": "cold.loco.Loco",
    "loco-kernel": "cold.loco_kernel.KernelLoco",
    "popularity": "cold.neighbourhood.Popularity",
    "social": "cold.neighbourhood.Social",
    "cos-cos": "cold.neighbourhood.CosCos",
    "cbf-knn": "cold.cbf_knn.CbfKnn",
    "bpr-linmap": "cold.bpr_linmap.BprLinMap",
    "cmf": "alternating.Cmf",
    "ridge": "cold.ridge.Ridge",
    "svd": "warm.svd.TruncatedSvd",
    "als": "alternating.Als",
    "lfm": "warm.latent.Lfm",
    "pmf": "warm.latent.Pmf",
    "user-knn": "warm.knn.UserKnn",
    "item-knn": "warm.knn.ItemKnn",
}
WEIGHTINGS = ("balanced", "paper", "none")
SPLITS = ("users", "time", "ratings")


def _option(
    kind: Any,
    text: str,
    default: Any = None,
    *,
    low: float = 0,
    high: float = 2**53 - 1,
    many: bool = False,
) -> Any:
    """`kind` is int, float, bool or a tuple of choices. A number lies from `low` to `high`."""
    metadata = {"kind": kind, "help": text, "low": low, "high": high, "many": many}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class FitOptions:
    """Whatever is left at None is tuned, or else takes the method's usual value."""

    rank: int | tuple[int, ...] | None = _option(
        int, "Number of factors. A list, as in 10,50,100, is searched whole.", low=1, many=True
    )
    penalty: float | tuple[float, ...] | None = _option(
        float, "Ridge penalty λ, or a list to search. With --rank, nothing is tuned.", many=True
    )
    weighting: str = _option(WEIGHTINGS, "How likes and purchases are scaled.", "balanced")
    seed: int = _option(int, "The same seed gives the same model.", 0)
    intercept: float | None = _option(bool, "Fit an unpenalised bias for each item.")
    taper: float | None = _option(
        float, "Multiply each direction's penalty by (σ₅₀ / σ)^(2 × taper).", high=4
    )
    damping: float | None = _option(
        float, "Multiply each item's scores by (1 + its buyers)^-damping.", high=2
    )
    pooling: float | None = _option(
        float, "Shrink the directions that predict items no better than noise does."
    )
    friend_votes: bool = _option(
        bool,
        "Add the purchases of a user's own friends. This can reveal what a friend bought.",
        False,
    )
    friend_weight: float | None = _option(float, "The weight of --friend-votes.")
    tolerance: float | None = _option(
        float, "Stop once a pass changes the result by less than this share.", low=1e-15
    )
    max_passes: int | None = _option(int, "Stop after this many passes even so.", low=2)
    rocchio: bool = _option(
        bool, "social: divide each item's score by its total of purchases.", False
    )
    whitening: float | None = _option(
        float, "cbf-knn: multiply each direction by (σ₁ / σ)^whitening before the cosine.", high=2
    )
    gamma: float | None = _option(float, "loco-kernel: the sharpness of the kernel.", high=1000)
    kernel_penalty: float | None = _option(
        float, "loco-kernel: the penalty on the kernel's features."
    )
    landmarks: int | None = _option(int, "loco-kernel: how many users anchor the kernel.", low=1)
    page_weight: float | None = _option(float, "cmf: μ, the weight of likes beside purchases.")
    neighbours: int = _option(int, "user-knn, item-knn: the length of a neighbour list.", 50, low=1)
    epochs: int | None = _option(int, "lfm, pmf, bpr-linmap: passes of gradient descent.", low=1)
    learning_rate: float | None = _option(
        float, "lfm, pmf, bpr-linmap: the size of a step.", low=1e-15
    )
    biases: bool = _option(bool, "lfm, pmf: fit global, user and item biases.", True)
    user_penalty: float | None = _option(
        float, "lfm: λ₁, on users' factors, in place of --penalty."
    )
    item_penalty: float | None = _option(
        float, "lfm: λ₂, on items' factors, in place of --penalty."
    )
    user_bias_penalty: float | None = _option(float, "lfm: λ₃, on users' biases.")
    item_bias_penalty: float | None = _option(float, "lfm: λ₄, on items' biases.")
    noise_variance: float | None = _option(float, "pmf: σ², the variance of a rating.", low=1e-12)
    user_precision: float | None = _option(float, "pmf: the prior precision of users' factors.")
    item_precision: float | None = _option(float, "pmf: the prior precision of items' factors.")
    user_bias_precision: float | None = _option(float, "pmf: the prior precision of users' biases.")
    item_bias_precision: float | None = _option(float, "pmf: the prior precision of items' biases.")

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if value is not None:
                object.__setattr__(
                    self, option.name, _checked(option.name, value, **option.metadata)
                )
        if self.friend_weight is not None and not self.friend_votes:
            raise InputError("--friend-weight needs --friend-votes.")

    @staticmethod
    def take_from(arguments: dict[str, Any]) -> "FitOptions":
        """Remove the fit's options from keyword arguments, which leaves the resources."""
        names = [option.name for option in fields(FitOptions) if option.name in arguments]
        given = {name: arguments.pop(name) for name in names}
        return FitOptions(**{name: value for name, value in given.items() if value is not None})

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = {
            option.name: (getattr(self, option.name), option.default) for option in fields(self)
        }
        return {name: value for name, (value, default) in values.items() if value != default}


def _checked(
    name: str, value: Any, kind: Any, low: float, high: float, many: bool, **_: Any
) -> Any:
    flag = "--" + name.replace("_", "-")
    if isinstance(kind, tuple):
        if value not in kind:
            raise InputError(f"{flag} must be one of {', '.join(kind)}, not {value!r}.")
        return value
    if kind is bool:
        return float(value) if name == "intercept" else bool(value)
    parts = (
        value.split(",")
        if isinstance(value, str)
        else value
        if isinstance(value, Iterable)
        else [value]
    )
    try:
        numbers = sorted({float(part) for part in parts})
    except (TypeError, ValueError):
        numbers = []
    sound = all(low <= n <= high and n == kind(n) for n in numbers)
    if not sound or not numbers or (len(numbers) > 1 and not many):
        what = "a whole number" if kind is int else "a number"
        bounds = f"from {low:g} to {high:g}" if high < 2**32 else f"of at least {low:g}"
        raise InputError(f"{flag} must be {what} {bounds}, not {value!r}.")
    return kind(numbers[0]) if len(numbers) == 1 else tuple(map(kind, numbers))
