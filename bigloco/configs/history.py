"""The configuration of plain `fit`: LoCo, and what it learns from a user's own purchases."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bigloco.configs.cold import LocoConfig
from bigloco.configs.option import option
from bigloco.errors import InputError

#: The terms of a score, in the order of their weights.
TERMS = ("likes", "popularity", "broad", "sharp", "neighbours")
#: For each number of purchases, the weights of `TERMS` for a user with likes, and then all but the
#: first for a user without.
WeightTable = dict[int, list[float]]

_LARGEST = 1e9


@dataclass(frozen=True, kw_only=True)
class WholeLifeConfig(LocoConfig):
    purchase_rank: int | None = option(
        int,
        "Number of factors for a user's own purchases; with 0 they are ignored. "
        "[default: 64 or 128, but 0 with --rank and --penalty]",
        high=1024,
    )
    purchase_weights: str | None = option(
        str, "The weights of likes and purchases, as `info` shows them for a tuned model."
    )
    feature_weight: float | None = option(
        float,
        "How many buyers an item's features count as; with 0 they are ignored. "
        "[default: 1, but 0 with --rank and --penalty]",
        high=_LARGEST,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.purchase_weights is not None:
            parse_weights(self.purchase_weights)
            if self.purchase_rank == 0:
                raise InputError("--purchase-weights has no use with --purchase-rank 0.")


def format_weights(table: Mapping[int, Iterable[float]]) -> str:
    return "/".join(f"{n}:" + ",".join(f"{w:.3g}" for w in row) for n, row in table.items())


def parse_weights(text: str) -> WeightTable:
    try:
        rows = [row.split(":") for row in text.split("/")]
        table = {int(n): [float(weight) for weight in row.split(",")] for n, row in rows}
    except ValueError:
        rows, table = [], {}
    if not table or len(table) < len(rows) or not all(map(_is_sound, table, table.values())):
        raise InputError(
            "--purchase-weights must be rows such as 1:1,0,0,0,0.3,0.3,0,0,0.3, joined by /. A row "
            f"has a number of purchases, the weights of {', '.join(TERMS)}, and the last four "
            "again for a user without likes. Those of likes and neighbours must not be negative. "
            f"Found {text!r}."
        )
    return dict(sorted(table.items()))


def _is_sound(length: int, row: list[float]) -> bool:
    return (
        1 <= length <= _LARGEST
        and len(row) == 2 * len(TERMS) - 1
        and all(math.isfinite(weight) and abs(weight) <= _LARGEST for weight in row)
        and min(row[0], row[len(TERMS) - 1], row[-1]) >= 0
    )
