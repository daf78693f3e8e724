"""Synthetic likes, purchases and ratings of any size, generated a slice of users at a time.

Popularity follows a power law, activity is log-normal, and planted topics drive both likes and
purchases. Ids are scrambled, so their order gives no locality away.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

TOPICS = 300
DRAWS_PER_SLICE = 4_000_000


@dataclass(frozen=True)
class Side:
    """One relation: `draws` picks, repeats included, from `universe` things."""

    universe: int
    draws: int
    exponent: float = 1.0

    def scaled(self, factor: float) -> "Side":
        return Side(max(int(self.universe * factor), 50), int(self.draws * factor), self.exponent)


@dataclass(frozen=True)
class Shape:
    users: int
    likes: Side
    purchases: Side
    #: "hoarder": one user likes every page. "hub": every user likes one page. "valued": counts.
    quirk: str = ""

    def scaled(self, factor: float) -> "Shape":
        return replace(
            self,
            users=max(int(self.users * factor), 50),
            likes=self.likes.scaled(factor),
            purchases=self.purchases.scaled(factor),
        )

    def with_users(self, users: int) -> "Shape":
        """Another number of users like these, among the same pages and items."""
        likes, purchases = (
            replace(side, draws=side.draws * users // self.users)
            for side in (self.likes, self.purchases)
        )
        return replace(self, users=users, likes=likes, purchases=purchases)


_PLAIN = Shape(400_000, Side(300_000, 12_000_000, 0.8), Side(20_000, 2_000_000, 0.8))
SHAPES = {
    "wide": Shape(30_000, Side(16_000_000, 24_300_000, 0.92), Side(95_000, 675_000, 0.92)),
    "tall": Shape(2_000_000, Side(200_000, 77_000_000), Side(50_000, 10_400_000)),
    "square": Shape(1_000_000, Side(3_080_000, 62_200_000), Side(50_000, 6_400_000)),
    "9M": Shape(300_000, Side(200_000, 11_550_000), Side(50_000, 1_560_000)),
    "billion": Shape(10_000_000, Side(6_000_000, 1_400_000_000), Side(100_000, 50_000_000)),
    "plain": _PLAIN,
    "uniform": Shape(400_000, Side(300_000, 12_000_000, 0), Side(20_000, 2_000_000, 0)),
    "hoarder": replace(_PLAIN, likes=Side(1_000_000, 12_000_000, 0.8), quirk="hoarder"),
    "hub": replace(_PLAIN, quirk="hub"),
    "valued": replace(_PLAIN, quirk="valued"),
    "few-items": replace(_PLAIN, purchases=Side(64, 1_000_000, 0.8)),
    "catalogue": replace(_PLAIN, purchases=Side(1_100_000, 8_000_000, 0.6)),
}


def _power_law(rng: np.random.Generator, side: Side, size: int) -> np.ndarray:
    uniform, power = rng.random(size), 1 - side.exponent
    if power == 0:
        ranks = np.exp(uniform * np.log(side.universe + 1))
    else:
        ranks = (1 + uniform * ((side.universe + 1) ** power - 1)) ** (1 / power)
    return ranks.astype(np.int64) - 1


def _draw(rng: np.random.Generator, side: Side, mean: float, topics: np.ndarray) -> np.ndarray:
    """Distinct pairs for a slice of users, as user << 32 | thing."""
    activity = 1 + rng.poisson(max(mean - 1, 0) * rng.lognormal(-0.5, 1, len(topics)))
    users = np.repeat(np.arange(len(topics)), activity)
    things = _power_law(rng, side, len(users))
    # Half of the picks move to the equally popular thing in one of the user's two topics.
    choice = rng.integers(0, 4, len(users), dtype=np.int8)
    topical = things - things % TOPICS + topics[users, choice & 1]
    pairs = users << 32 | np.where(choice < 2, topical % side.universe, things)
    pairs.sort()
    return pairs[np.append(True, pairs[1:] != pairs[:-1])]


def _scramble(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers * 2_654_435_761 % 9_999_999_967)


def pairs(shape: Shape, thing: str, seed: int = 0) -> Iterator[pa.Table]:
    """Tables of (user, `thing`), where `thing` is "page" or "item"."""
    side = shape.likes if thing == "page" else shape.purchases
    topics = np.random.default_rng(seed).integers(0, TOPICS, (shape.users, 2), dtype=np.int16)
    rng = np.random.default_rng([seed, thing == "page"])
    step = max(1, shape.users * DRAWS_PER_SLICE // side.draws)
    quirk = shape.quirk if thing == "page" else ""
    for first in range(0, shape.users, step):
        mine = topics[first : first + step]
        drawn = _draw(rng, side, side.draws / shape.users, mine)
        if quirk == "hub":
            drawn = np.union1d(drawn, np.arange(len(mine)) << 32)
        if quirk == "hoarder" and first == 0:
            drawn = np.union1d(drawn, np.arange(side.universe))
        rng.shuffle(drawn)
        columns = {"user": _scramble(first + (drawn >> 32)), thing: _scramble(drawn & 0xFFFFFFFF)}
        if quirk == "valued":
            columns["plays"] = pa.array(rng.geometric(0.3, len(drawn)))
        yield pa.table(columns)


def ratings(count: int, seed: int = 0) -> pa.Table:
    """About `count` ratings from 1 to 5: biases, ten planted factors and noise."""
    rng = np.random.default_rng(seed)
    users, items = max(count // 140, 50), max(count // 1000, 200)
    topics = rng.integers(0, TOPICS, (users, 2))
    drawn = _draw(rng, Side(items, 0, 0.7), 1.6 * count / users, topics)
    rng.shuffle(drawn)
    user, item = drawn[:count] >> 32, drawn[:count] & 0xFFFFFFFF
    value = rng.normal(3.4, 0.7, len(user))
    value += rng.normal(0, 0.4, users)[user] + rng.normal(0, 0.4, items)[item]
    for _ in range(10):
        value += rng.normal(0, 0.42, users)[user] * rng.normal(0, 0.42, items)[item]
    stars = np.clip(np.round(value * 2) / 2, 1, 5)
    return pa.table({"user": _scramble(user), "item": _scramble(item), "rating": stars})


def write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    first = next(tables)
    with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def write_shuffled_csv(parquet: Path, path: Path) -> None:
    """The same pairs with text ids, in one random order. Holds them all in memory."""
    table = pq.read_table(parquet)
    table = table.take(np.random.default_rng(0).permutation(len(table)))
    text = {
        name: pc.binary_join_element_wise(name[:2], table[name].cast(pa.string()), "-")
        for name in table.column_names
    }
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.table(text), path, options)
