"""Purchases as an input, from a store, from tables and in a loaded model."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import bigloco
from bigloco.errors import InputError
from tests.support import as_matrix, assert_close, planted, scores, table_of


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """A model of 300 users, and a store in which 30 more have since liked, bought and refunded."""
    folder = tmp_path_factory.mktemp("later")
    likes, purchases = planted(330, 30, 40)
    likes[:, 4:] *= np.random.default_rng(0).random((330, 26)) < 0.3
    bigloco.ingest(folder / "data.zarr", likes[:300], purchases[:300])
    bigloco.fit(folder / "data.zarr", folder / "model")
    likes[:300] = purchases[:300] = likes[325:] = purchases[300:310] = 0
    purchases[305:315, 1] = -1
    return folder, likes, purchases


def with_values(matrix):
    table = table_of(matrix, "item").append_column("value", [matrix[matrix != 0]])
    return bigloco.Source(table, columns="value=value")


def test_a_store_tables_and_a_loaded_model_agree(later, store):
    folder, likes, purchases = later
    model, new = folder / "model", list(range(300, 330))
    tables = {"pages": table_of(likes, "page"), "items": with_values(purchases)}
    result = bigloco.recommend(model, **tables, top=40)
    assert result["users_by_source"] == {"loco": 10, "purchases": 5, "loco+purchases": 15}
    expected = as_matrix(result["recommendations"])[300:]
    assert (np.isnan(expected) == (purchases[300:] != 0)).all()
    from_likes = scores(model, tables["pages"])[300:]
    assert_close(expected[:10], np.where(purchases[300:310], np.nan, from_likes[:10]), 1e-5)
    assert np.nanmax(np.abs(expected[10:25] - from_likes[10:]), axis=1).min() > 1e-3
    assert_close(scores(model, items=tables["items"])[325:], expected[25:], 1e-5)

    shutil.copytree(folder / "data.zarr", store)
    bigloco.ingest(store, tables["pages"], append=True)
    assert_close(scores(model, store=store, items=tables["items"])[300:], expected, 1e-5)
    bigloco.ingest(store, items=tables["items"], append=True)
    assert_close(scores(model, store=store, users=new)[300:], expected, 1e-5)
    cold = bigloco.recommend(model, store=store)
    assert (cold["users"], cold["warm_users_left_out"], cold["model_is_outdated"]) == (
        10,
        320,
        True,
    )

    loaded = bigloco.load_model(model)
    for user in new:
        items = {item: purchases[user, item] for item in np.flatnonzero(purchases[user])}
        online = loaded.recommend(np.flatnonzero(likes[user]), 40, items=items)
        assert len(online) == 40 - len(items)
        assert_close(
            [one.score for one in online],
            expected[user - 300, [int(one.item) for one in online]],
            1e-4,
        )

    for given in ({"store": store}, tables):
        found = bigloco.explain(model, user=312, **given)
        assert found["score"] == pytest.approx(np.nanmax(expected[12]), rel=1e-4)
        assert {int(one["item"]) for one in found["purchases"]} == set(
            np.flatnonzero(purchases[312] > 0)
        )
        parts = [one["contribution"] for one in (*found["pages"], *found["purchases"])]
        assert found["baseline"] + sum(parts) == pytest.approx(found["score"], rel=1e-4)
    cut = bigloco.explain(model, user=312, store=store, top=1)
    (largest,) = (one["contribution"] for one in (*cut["pages"], *cut["purchases"]))
    assert largest == pytest.approx(max(parts, key=abs)) and cut["others"] == len(parts) - 1
    assert largest + cut["others_contribution"] == pytest.approx(sum(parts))


def test_a_low_rating_is_no_purchase_but_is_never_recommended(store, model):
    likes, purchases = planted(200, 20, 20)
    stars = purchases * np.random.default_rng(0).choice([1, 4, 5], purchases.shape)
    stars[0] = np.eye(20)[0]
    bigloco.ingest(store, likes, ratings=stars)
    bigloco.fit(store, model)
    cold = bigloco.recommend(model, store=store, top=20)["recommendations"]
    assert {int(one) for one in cold["user"].to_pylist()} == set(np.flatnonzero(stars.max(1) < 3))
    expected = scores(model, store=store, users="all")
    assert (np.isnan(expected) == (stars > 0)).all()
    assert_close(scores(model, likes, ratings=stars), expected, 1e-5)
    table = table_of(stars, "item").append_column("rating", [stars[stars > 0]])
    assert_close(scores(model, likes, items=table), expected, 1e-5)
    online = bigloco.load_model(model).recommend(np.flatnonzero(likes[0]), 20, ratings={0: 1})
    assert {one.source for one in online} == {"loco"} and len(online) == 19


def test_unknown_purchases_are_counted_or_refused(later):
    model = later[0] / "model"
    items = {"user": ["a", "a", "b"], "item": ["1", "new", "new"]}
    result = bigloco.recommend(model, items=items)
    assert result["unknown_items"] == 2
    assert result["users_by_source"] == {"purchases": 1, "popularity": 1}
    assert bigloco.explain(model, user="a", items=items)["unknown_items"] == ["new"]
    with pytest.raises(InputError, match="knows none.*'new'"):
        bigloco.recommend(model, items={"user": ["a"], "item": ["new"]})


def test_outputs_say_which_model_wrote_them(later, tmp_path, caplog):
    model, store = later[0] / "model", later[0] / "data.zarr"
    result = bigloco.recommend(model, store=store, users="all", out=tmp_path / "parts")
    assert not result["model_is_outdated"] and "older" not in caplog.text
    assert json.loads((tmp_path / "parts/_JOB").read_text())["models"] == [result["model"]]
    bigloco.export(model, tmp_path / "vectors")
    metadata = pq.read_schema(tmp_path / "vectors/items.parquet").metadata
    assert json.loads(metadata[b"model"]) == result["model"]
    assert (model / result["model"]["generation"]).is_dir()


def test_exported_vectors_and_neighbours_give_the_scores(later, tmp_path):
    folder, likes, purchases = later
    tables = {"pages": table_of(likes, "page"), "items": with_values(purchases)}
    bigloco.export(folder / "model", tmp_path, **tables)
    users, items, links = (
        pq.read_table(tmp_path / f"{kind}.parquet").to_pandas()
        for kind in ("users", "items", "neighbours")
    )
    users, items = (
        one.sort_values(one.columns[0], key=lambda ids: ids.astype(int)) for one in (users, items)
    )
    votes = np.zeros((40, 40))
    votes[links["item"].astype(int), links["neighbour"].astype(int)] = links["weight"]
    found = np.stack(users["vector"]) @ np.stack(items["vector"]).T
    found += users[["vote_weight"]].to_numpy() * ((purchases[300:] > 0) @ votes)
    found[purchases[300:] != 0] = np.nan
    assert_close(
        found, scores(folder / "model", tables["pages"], items=tables["items"])[300:], 1e-4
    )


def test_profiles_count_in_tables_and_in_a_loaded_model(store, model, tmp_path):
    ages = np.random.default_rng(0).integers(18, 80, 300)
    users = {"user": range(300), "age": ages, "city": ["Oslo", "Rome"] * 150}
    bought = {"user": range(300), "item": (ages > 50) * 2 + np.arange(300) % 2}
    bigloco.ingest(store, profiles=users, items=bought)
    bigloco.fit(store, model, rank=10, penalty=1)
    (table := tmp_path / "new.csv").write_text("user,age,city\na,75,Rome\nb,20,Oslo\nc,,\n")
    rows = bigloco.recommend(model, profiles=table, top=1)["recommendations"].to_pylist()
    best = {row["user"]: row for row in rows}
    assert [best["a"]["item"], best["b"]["item"], best["c"]["source"]] == ["3", "0", "popularity"]
    online = bigloco.load_model(model).recommend(profiles={"age": 75, "city": "Rome"})[0]
    explained = bigloco.explain(model, profiles=table, user="a")
    assert [online.score, explained["score"]] == pytest.approx([best["a"]["score"]] * 2, rel=1e-5)
    assert "city=Rome" in [one["page"] for one in explained["pages"]]
    assert bigloco.export(model, tmp_path / "out", profiles=table)["users"] == 3
    bigloco.ingest(store, profiles={**users, "age": ages // 2}, overwrite=True)
    with pytest.raises(InputError, match="'age' into different ranges"):
        bigloco.recommend(model, store=store)


def test_an_item_that_nobody_bought_has_an_audience_neighbours_and_reasons(store, model):
    likes, purchases = planted(300, 30, 40)
    features = {"item": range(41), "feature": np.arange(41) % 4}
    bigloco.ingest(store, likes, purchases, item_features=features)
    bigloco.fit(store, model)
    users = bigloco.audience(model, store, 40, top=30)["audiences"]["user"].to_pylist()
    near = bigloco.similar(model, 40, top=5)["similar"]["similar"].to_pylist()
    assert len(users) == 30 and len(near) == 5
    assert {int(one) % 4 for one in (*users, *near)} == {0}
    found = bigloco.explain(model, store=store, user=users[0], item=40)
    parts = [one["contribution"] for one in (*found["pages"], *found["purchases"])]
    assert found["baseline"] + sum(parts) == pytest.approx(found["score"], rel=1e-4)
    varied = scores(model, store=store, users=users[:1], variety=1)
    assert found["score"] <= varied[-1, 40] < np.inf
