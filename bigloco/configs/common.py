"""Groups of options that several methods take."""

from dataclasses import dataclass

from bigloco.configs.option import Config, option
from bigloco.errors import InputError

WEIGHTINGS = ("balanced", "paper", "none")


@dataclass(frozen=True, kw_only=True)
class Ranked(Config):
    rank: int | tuple[int, ...] | None = option(
        int, "Number of factors. A list, as in 10,50,100, is searched whole.", low=1, many=True
    )


@dataclass(frozen=True, kw_only=True)
class Penalised(Config):
    penalty: float | tuple[float, ...] | None = option(
        float, "Ridge penalty λ, or a list to search. With --rank, nothing is tuned.", many=True
    )


@dataclass(frozen=True, kw_only=True)
class Ranking(Config):
    """For a method that learns what users want, rather than how they would rate it."""

    min_rating: float | None = option(
        float,
        "A lower rating is not a wanted purchase. [default: the middle of the scale]",
        low=-1e9,
        high=1e9,
    )


@dataclass(frozen=True, kw_only=True)
class Weighted(Ranking):
    weighting: str = option(WEIGHTINGS, "How likes and purchases are scaled.", "balanced")


@dataclass(frozen=True, kw_only=True)
class Iterated(Config):
    tolerance: float | None = option(
        float, "Stop once a pass changes the result by less than this share.", low=1e-15
    )
    max_passes: int | None = option(int, "Stop after this many passes even so.", low=2)


@dataclass(frozen=True, kw_only=True)
class Voted(Config):
    friend_votes: bool = option(
        "switch",
        "Add the purchases of a user's own friends. This can reveal what a friend bought.",
        False,
    )
    friend_weight: float | None = option(float, "The weight of --friend-votes.")

    def __post_init__(self) -> None:
        if self.friend_weight is not None and not self.friend_votes:
            raise InputError("--friend-weight needs --friend-votes.")


@dataclass(frozen=True, kw_only=True)
class Decayed(Config):
    half_life: float | None = option(
        "days", "A purchase this old counts half, as in 30d. With 'none', all count alike."
    )


@dataclass(frozen=True, kw_only=True)
class Descended(Config):
    epochs: int | None = option(int, "Passes of gradient descent.", low=1)
    learning_rate: float | None = option(float, "The size of a step of descent.", low=1e-15)
