"""The facts of a store that has just been built."""

import secrets
from itertools import islice

import numpy as np

from bigloco.errors import InputError
from bigloco.ingestion.building import Built
from bigloco.ingestion.intake import Intake
from bigloco.store.facts import StoreFacts
from bigloco.store.store import RELATIONS


def _positive(built: Built, relation: str) -> list[np.ndarray]:
    """For each range of users, a bit for each: whether they have a pair with a value above 0."""
    if relation in built.relations:
        return built.relations[relation].positive
    return [np.zeros(-(-size // 8), np.uint8) for size in built.user_ranges]


def _count(bits: list[np.ndarray]) -> int:
    return sum(int(np.count_nonzero(np.unpackbits(one))) for one in bits)


def _examples(built: Built, bits: list[np.ndarray]) -> list[str]:
    starts = np.cumsum([0, *built.user_ranges]).tolist()
    numbers = (
        start + int(number)
        for start, one in zip(starts, bits, strict=False)
        for number in np.flatnonzero(np.unpackbits(one))
    )
    return sorted(built.ids["users"].load(n, n + 1).text.to_list()[0] for n in islice(numbers, 3))


def check_overlap(built: Built, facts: StoreFacts) -> None:
    likers, buyers = _positive(built, "likes"), _positive(built, "purchases")
    if facts.warm_users and not facts.users_with_both and _count(likers):
        raise InputError(
            "No user has both likes and purchases, so nothing could be learned. Users with likes: "
            f"{_examples(built, likers)}. Users with purchases: {_examples(built, buyers)}. Check "
            "that both tables use the same ids, and that the user column is the right one "
            "(--pages-columns, --items-columns)."
        )


def facts_of(built: Built, old: StoreFacts | None, intake: Intake) -> StoreFacts:
    likers, buyers = _positive(built, "likes"), _positive(built, "purchases")
    sides, warm = built.relations, _count(buyers)
    ids = {kind: len(one) for kind, one in built.ids.items()}
    pairs = {name: sides[name].matrix.entries if name in sides else 0 for name in RELATIONS}
    revision, lineage = 0, [secrets.token_hex(8)]
    if old:
        revision = old.revision + built.changed
        lineage = lineage if built.altered else old.lineage + lineage * built.changed
    return StoreFacts(
        users=ids["users"],
        pages=ids["pages"],
        items=ids["items"],
        features=ids.get("features", 0),
        likes=pairs["likes"],
        purchases=pairs["purchases"],
        ratings=pairs["ratings"],
        item_features=pairs["item_features"],
        warm_users=warm,
        cold_users=ids["users"] - warm,
        users_with_both=_count([one & other for one, other in zip(likers, buyers, strict=True)]),
        sources=intake.sources,
        readings=intake.readings,
        valued=[name for name, side in sides.items() if side.matrix.valued],
        timed=[name for name, side in sides.items() if side.timed],
        signed=[name for name, side in sides.items() if side.signed],
        revision=revision,
        lineage=lineage,
        ordered_at=built.ordered_at,
        batches=intake.batches,
    )
