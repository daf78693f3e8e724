"""Random sequences of commands, against plain dictionaries and a fresh fit."""

import random

import numpy as np
import pytest

import bigloco
from bigloco.store.matrix import NO_TIME
from tests.support import assert_close

USERS = [f"u{n}" for n in range(30)]
THINGS = {"page": [f"p{n}" for n in range(6)], "item": [f"i{n}" for n in range(7)], "friend": USERS}
OPTIONS = {"page": "pages", "item": "items", "friend": "friends"}
DAY = 86_400_000


class Plain:
    """What a store should hold: for each kind of thing, {(user, thing): (value, earliest day)}."""

    def __init__(self):
        self.users, self.pairs = set(), {kind: {} for kind in THINGS}

    def add(self, kind, rows):
        pairs = self.pairs[kind]
        for user, thing, value, day in rows:
            self.users.add(user)
            total, first = pairs.get((user, thing), (0, day))
            pairs[user, thing] = (1 if kind == "friend" else total + value, min(first, day))
        self.pairs[kind] = {pair: held for pair, held in pairs.items() if held[0]}

    def remove(self, kind, rows):
        for row in rows:
            self.pairs[kind].pop(row[:2], None)

    def forget(self, users):
        self.users -= set(users)
        for kind, pairs in self.pairs.items():
            self.remove(kind, [pair for pair in pairs if set(pair) & set(users)])

    def rows(self, kind):
        return [(*pair, *held) for pair, held in self.pairs[kind].items()]


def table(kind, rows, *, bare=False):
    users, things, values, days = map(list, zip(*rows, strict=True))
    columns = {"user": users, kind: things}
    if bare:
        return bigloco.Source(columns)
    columns["time"] = np.array(days, "datetime64[D]").astype("datetime64[ms]")
    if kind == "friend":
        return bigloco.Source(columns)
    return bigloco.Source({**columns, "n": values}, columns="value=n")


def draw(rng, kind, count):
    return [
        (
            rng.choice(USERS),
            rng.choice(THINGS[kind]),
            rng.choice([1, 1, 1, 2, -1]),
            rng.randrange(19000, 20000),
        )
        for _ in range(count)
    ]


def held_by(store, relation):
    """The pairs of one relation, after checking that its two sides agree and are in order."""
    if not store.has(relation):
        return {}
    users, things = store.ids("users"), store.ids("pages" if relation == "likes" else "items")
    assert len(set(things)) == len(things)
    sides = []
    for matrix in (store.relation(relation).by_user, store.relation(relation).by_column):
        indptr, fields = matrix.read_fields(0, matrix.rows)
        rows = np.repeat(np.arange(matrix.rows), np.diff(indptr))
        assert (np.diff(rows << 32 | fields["indices"]) > 0).all()
        assert (indptr[matrix.marks[:, 0]] == matrix.marks[:, 1]).all()
        assert fields["time"].min() > NO_TIME
        sides.append(
            list(zip(rows, *(fields[name] for name in ("indices", "data", "time")), strict=True))
        )
    assert sides[0] == sorted((user, thing, *rest) for thing, user, *rest in sides[1])
    assert {thing for thing, *_ in sides[1]} == set(range(len(things)))
    return {(users[u], things[t]): (value, time // DAY) for u, t, value, time in sides[0]}


def check_store(path, plain):
    store = bigloco.open_store(path)
    likes, purchases = plain.pairs["page"] | plain.pairs["friend"], plain.pairs["item"]
    assert sorted(store.ids("users")) == sorted(plain.users)
    assert held_by(store, "likes") == likes
    assert held_by(store, "purchases") == purchases
    likers, buyers = (
        {u for (u, _), held in one.items() if held[0] > 0} for one in (likes, purchases)
    )
    assert (store.facts.warm_users, store.facts.users_with_both) == (
        len(buyers),
        len(likers & buyers),
    )


def check_model(model, path, plain, folder):
    """After `update`, lists are those of a fresh fit on a fresh store. The rank is full."""
    bigloco.update(model, path)
    tables = {OPTIONS[kind]: table(kind, plain.rows(kind)) for kind in THINGS if plain.pairs[kind]}
    bigloco.ingest(folder / "fresh.zarr", **tables, overwrite=True)
    fresh = bigloco.fit(folder / "fresh.zarr", folder / "fresh.model.zarr", **FIT)["model"]
    likes = table("page", [(f"new {page}", page, 1, 19000) for page in THINGS["page"]])
    found, expected = (
        {
            (row["user"], row["item"]): row["score"]
            for row in bigloco.recommend(one, likes, top=100)["recommendations"].to_pylist()
        }
        for one in (model, fresh)
    )
    assert found.keys() == expected.keys()
    assert_close([found[pair] for pair in expected], list(expected.values()))


FIT = {"rank": 40, "penalty": 1, "weighting": "none"}


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_commands_matches_dictionaries(seed, store, model, tmp_path, request):
    if seed % 2:
        request.getfixturevalue("small_tasks")
    rng, plain, done = random.Random(seed), Plain(), []

    def run(rows, removed, name):
        tables = {
            OPTIONS[kind]: table(kind, rng.sample(some, len(some))) for kind, some in rows.items()
        }
        for kind, some in removed.items():
            tables[f"remove_{kind}s"] = table(kind, some, bare=True)
        return lambda **more: bigloco.ingest(store, **tables, batch=name, **more)

    # With friends, an incremental update is not exact: a new one is outside the basis.
    kinds = ["page", "item"] + ["friend"] * (seed >= 2)
    for step in range(16):
        action = (
            rng.choice(["add", "add", "repeat", "retry", "remove", "forget", "mixed"])
            if step
            else "add"
        )
        rows, removed, leaving, name = {}, {}, None, None
        if action in ("add", "mixed"):
            chosen = rng.sample(kinds, rng.randint(1, 2)) if step else kinds
            rows = {
                kind: draw(rng, kind, rng.choice([2, 8, 60]) if step else 60) for kind in chosen
            }
        if action in ("remove", "mixed"):
            kind = rng.choice(["page", "item"])
            removed = {kind: draw(rng, kind, 8)}
        if action in ("forget", "mixed"):
            leaving = rng.sample(USERS, 2) + [some[0][0] for some in rows.values()]
        if action == "repeat":
            rows, removed, name = *rng.choice(done)[:2], f"step {step}"
        if action == "retry":
            assert run(*rng.choice(done))(append=True)["repeated_tables"]
        else:
            run(rows, removed, name)(append=step > 0, forget=leaving)
            done += [(rows, removed, name)] * bool(rows or removed)
            for kind, some in rows.items():
                plain.add(kind, some)
            for kind, some in removed.items():
                plain.remove(kind, some)
            plain.forget(leaving or [])
        check_store(store, plain)
        if not step:
            bigloco.fit(store, model, **FIT)
        elif "friend" not in kinds and rng.random() < 0.25:
            check_model(model, store, plain, tmp_path)
    assert bigloco.verify(store)
