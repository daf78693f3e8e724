"""Audiences, similar items, caps and variety, against dense references."""

from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bigloco
from bigloco.errors import InputError
from tests.support import assert_close, planted, ridge, scores, table_of

ITEMS = 40


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Users from 150 on are cold, and those from 190 on have only a page that training lacks."""
    folder = tmp_path_factory.mktemp("lists")
    likes, purchases = planted(200, 30, ITEMS)
    likes = np.pad(likes, ((0, 0), (0, 1)))
    purchases[150:], likes[190:] = 0, np.eye(31)[30]
    bigloco.ingest(folder / "data.zarr", likes, purchases)
    bigloco.fit(folder / "data.zarr", folder / "exact", rank=30, penalty=1, weighting="none")
    bigloco.fit(folder / "data.zarr", folder / "plain", rank=6)
    for method in ("social", "als"):
        bigloco.fit(folder / "data.zarr", folder / method, method=method, rank=6, penalty=1)
    return folder, likes, purchases


def listed(table, key, entry):
    found = {}
    for row in table.to_pylist():
        found.setdefault(int(row[key]), []).append((int(row[entry]), row["score"]))
        assert row["rank"] == len(found[int(row[key])])
    return found


def assert_best(found, reference, top):
    """`reference` is NaN where an entry may not be listed. Near ties may fall either way."""
    entries, values = map(list, zip(*found, strict=True))
    best = np.sort(reference[~np.isnan(reference)])[::-1][:top]
    assert len(set(entries)) == len(entries) == len(best)
    np.testing.assert_allclose(values, best, atol=2e-4)
    np.testing.assert_allclose(reference[entries], best, atol=2e-4)


@pytest.mark.parametrize("top", [1, 25, 10**9])
def test_audiences_are_the_best_users_by_ridge(fitted, monkeypatch, top):
    monkeypatch.setattr("bigloco.jobs.audience._USERS_AT_ONCE", 30)
    monkeypatch.setattr("bigloco.jobs.audience._ROWS_PER_PASS", 60)
    folder, likes, purchases = fitted
    mailed = np.random.default_rng(0).random(purchases.shape) < 0.2
    reference = likes @ ridge(likes[:150], purchases[:150], 1)
    reference[(purchases > 0) | mailed] = np.nan
    items, options = [7, 0, 39], {"top": top, "exclude": table_of(mailed, "item")}
    for users, rows in (("all", range(200)), ("cold", range(150, 200)), ([3, 160, 195],) * 2):
        result = bigloco.audience(
            folder / "exact", folder / "data.zarr", items, users=users, **options
        )
        found = listed(result["audiences"], "item", "user")
        assert list(found) == items
        for item in items:
            column = np.where(np.isin(range(200), rows), reference[:, item], np.nan)
            assert_best(found[item], column, top)


@pytest.mark.parametrize("name", ["plain", "social", "als"])
def test_an_audience_has_the_scores_of_lists_and_no_stranger_first(fitted, name):
    folder, likes, purchases = fitted
    reference = scores(folder / name, store=folder / "data.zarr", users="all")
    reference[150 if name == "als" else 190 :] = 0
    table = bigloco.audience(
        folder / name, folder / "data.zarr", item_list=np.arange(ITEMS), top=20
    )
    for item, found in listed(table["audiences"], "item", "user").items():
        assert_best(found, reference[:, item], 20)
        assert max(user for user, _ in found) < 190
    told = {
        user: {"items": np.flatnonzero(purchases[user])}
        | ({} if name == "als" else {"pages": np.flatnonzero(likes[user])})
        for user in range(200)
    }
    online = bigloco.load_model(folder / name).audience(3, told, top=20)
    assert_best([(int(user), score) for user, score in online], reference[:, 3], 20)


def cosines(folder, kind):
    table = pq.read_table(folder / f"{kind}s.parquet").to_pydict()
    vectors = np.array(table["vector"])[np.argsort(np.array(table[kind], int))]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors @ vectors.T + np.diag([np.nan] * len(vectors))


@pytest.mark.parametrize("name", ["exact", "als"])
def test_similar_items_are_the_nearest_by_cosine(fitted, tmp_path, name):
    model = fitted[0] / name
    bigloco.export(model, tmp_path)
    reference, loaded = cosines(tmp_path, "item"), bigloco.load_model(model)
    found = listed(bigloco.similar(model, top=5)["similar"], "item", "similar")
    assert len(found) == ITEMS
    for item in range(ITEMS):
        assert_best(found[item], reference[item], 5)
        assert [(int(one), score) for one, score in loaded.similar(item, 5)] == found[item]
    names = {"id": range(ITEMS), "name": [f"n{item}" for item in range(ITEMS)]}
    table = bigloco.similar(model, 4, top=99, allow=np.arange(20), deny=[8], item_names=names)[
        "similar"
    ]
    reference[:, [8, *range(20, ITEMS)]] = np.nan
    assert_best(listed(table, "item", "similar")[4], reference[4], 99)
    assert table["similar_name"].to_pylist() == [f"n{one}" for one in table["similar"].to_pylist()]


def test_similar_pages_are_the_nearest_by_cosine(wide, model, tmp_path):
    bigloco.export(bigloco.fit(wide.store, model, rank=6, penalty=1)["model"], tmp_path / "out")
    found = bigloco.load_model(model).similar_pages(5, 7)
    assert_best(
        [(int(one.page), one.score) for one in found], cosines(tmp_path / "out", "page")[5], 7
    )


def greedy(ranked, groups, most, top):
    counts, kept = Counter(), []
    for item in ranked:
        mine = np.flatnonzero(groups[item]).tolist()
        if len(kept) < top and all(counts[group] < most for group in mine):
            counts.update(mine)
            kept.append(item)
    return kept


@given(
    st.integers(0, 999),
    st.sampled_from(["exact", "plain", "social"]),
    st.sampled_from([1, 2, 3, 5, 12, 50]),
    st.integers(1, 3),
    st.sampled_from([0, 0.5]),
)
def test_capped_lists_are_the_greedy_walk(fitted, seed, name, top, most, variety):
    (folder, likes, purchases), rng = fitted, np.random.default_rng(seed)
    groups = np.eye(4)[np.arange(ITEMS) % 4] if seed % 2 else rng.random((ITEMS, 3)) < 0.6
    allow, users = np.flatnonzero(rng.random(ITEMS) < 0.9), [*range(140, 160), 195]
    options = {"store": folder / "data.zarr", "users": users, "variety": variety}
    options |= {"allow": allow} if seed % 3 else {}
    options |= {"warm_model": folder / "als"} if seed % 5 == 0 else {}
    table = dict(zip(("item", "group"), np.nonzero(groups), strict=True))
    full = bigloco.recommend(folder / name, top=ITEMS, **options)
    capped = bigloco.recommend(folder / name, top=top, groups=table, most_per_group=most, **options)
    full, capped = (listed(one["recommendations"], "user", "item") for one in (full, capped))
    loaded = bigloco.load_model(folder / name, groups=table)
    for user in users:
        expected = greedy([item for item, _ in full[user]], groups, most, top)
        assert [item for item, _ in capped[user]] == expected
        assert_close([s for _, s in capped[user]], [dict(full[user])[item] for item in expected])
        if "warm_model" not in options:
            told = {"items": np.flatnonzero(purchases[user]), "allow": options.get("allow")}
            pages = np.flatnonzero(likes[user])
            online = loaded.recommend(pages, top, most_per_group=most, variety=variety, **told)
            assert [int(one.item) for one in online] == expected


def test_variety_scales_each_item_alike_and_widens_coverage(fitted):
    model, likes = fitted[0] / "exact", fitted[1][:190]
    ratio = scores(model, likes, variety=0.6) / scores(model, likes)
    np.testing.assert_allclose(np.median(ratio, axis=0).min(), 1, rtol=1e-5)
    np.testing.assert_allclose(
        np.quantile(ratio, 0.05, axis=0), np.quantile(ratio, 0.95, axis=0), rtol=1e-3
    )
    tops = [bigloco.recommend(model, likes, top=1, variety=one) for one in (0, 1)]
    commonest = [Counter(one["recommendations"]["item"].to_pylist()) for one in tops]
    assert len(commonest[1]) > len(commonest[0])


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("recommend", {"variety": 1.5}, "from 0 to 1"),
        ("recommend", {"variety": np.nan}, "from 0 to 1"),
        ("recommend", {"top": 2.5}, "whole number"),
        ("recommend", {"most_per_group": 1}, "go together"),
        ("recommend", {"most_per_group": 0, "groups": {"item": [1], "group": [1]}}, "at least 1"),
        ("recommend", {"most_per_group": 1, "groups": {"item": ["x"], "group": [1]}}, "none of"),
        ("audience", {}, "--item or --item-list"),
        ("audience", {"item": [1, "x"]}, "no item 'x'"),
        ("audience", {"item_list": ["x"]}, "none of the items"),
        ("explain", {"user": 1, "scheduler": "tcp://127.0.0.1:1"}, "this machine"),
    ],
)
def test_bad_options_are_refused(fitted, command, options, message):
    with pytest.raises(InputError, match=message):
        getattr(bigloco, command)(fitted[0] / "exact", store=fitted[0] / "data.zarr", **options)


def test_a_model_without_vectors_has_no_similar_items(fitted):
    with pytest.raises(InputError, match="no vectors"):
        bigloco.similar(fitted[0] / "social")
