"""Each split's results against a fit on the data that it hands to other tools."""

import numpy as np
import pandas as pd
import pytest

import bigloco
from bigloco.errors import InputError, StorageError
from tests.support import planted, table_of, unit


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    """A store in which each user bought their items in descending order, and its purchases."""
    likes, purchases = planted(120, 30, 60)
    purchases = np.maximum(purchases, np.random.default_rng(0).random(purchases.shape) < 0.08)
    bought = table_of(purchases, "item").to_pandas()
    bought["time"] = 1_700_000_000 + 100 * bought["user"] - bought["item"]
    store = tmp_path_factory.mktemp("timed") / "data.zarr"
    bigloco.ingest(store, likes, bought)
    return store, bought.astype({"user": str, "item": str})


def handed(folder, fold=1):
    return {path.stem: pd.read_parquet(path) for path in (folder / f"fold-{fold}").iterdir()}


def pairs_in(table):
    return set(zip(table["user"], table["item"], strict=True))


def lists_from(given, folder, method, purchases=None):
    """What another tool would do: fit on a fold's files, and score its test users."""
    store = folder / "theirs.zarr"
    purchases = pd.concat([given["purchases"], purchases])[["user", "item"]]
    bigloco.ingest(store, given["likes"][["user", "page"]], purchases, overwrite=True)
    model = bigloco.fit(store, folder / f"{method}.zarr", method=method)["model"]
    found = bigloco.recommend(model, store=store, users=given["test_users"], top=100)
    return found["recommendations"].to_pandas()


def assert_same(result, ours, theirs):
    mine, other = (result["methods"][name]["metrics"] for name in (ours, theirs))
    for metric, value in mine.items():
        assert other[metric]["folds"] == pytest.approx(value["folds"], abs=2e-3), metric


@pytest.mark.parametrize("split", ["users", "time", "ratings"])
def test_another_tool_can_repeat_a_split(timed, tmp_path, split):
    (store, bought), folder = timed, tmp_path / "split"
    options = {"split": split, "folds": 2}
    bigloco.evaluate(store, "popularity", write_split=folder, **options)
    lists = []
    for fold in (1, 2):
        given = handed(folder, fold)
        if split != "ratings":
            assert not set(given["test_users"]["user"]) & set(given["purchases"]["user"])
        assert pairs_in(given["purchases"]) < pairs_in(bought)
        lists.append(lists_from(given, tmp_path, "social").assign(fold=fold))
    shuffled = pd.concat(lists).sample(frac=1, random_state=0)
    result = bigloco.evaluate(store, "social", lists={"theirs": shuffled}, **options)
    assert_same(result, "social", "theirs")
    with pytest.raises(StorageError, match="new or empty folder"):
        bigloco.evaluate(store, write_split=folder, **options)
    if split == "ratings":
        with pytest.raises(InputError, match="column `fold`"):
            bigloco.evaluate(store, lists={"theirs": shuffled[["user", "item"]]}, **options)


def test_history_reveals_the_earliest_purchases_and_nothing_else(timed, tmp_path):
    (store, bought), folder = timed, tmp_path / "split"
    options = {"split": "history", "folds": 3, "run_folds": 1}
    bigloco.evaluate(store, "popularity", write_split=folder, **options)
    given, lists = handed(folder), []
    tested = bought[bought["user"].isin(given["test_users"]["user"])].sort_values("time")
    counts = tested.groupby("user")["item"].transform("size")
    for known in (0, 1, 2, 3, 5, 10):
        shown = tested[counts > known].groupby("user").head(known)
        assert pairs_in(given["known_purchases"].query("known == @known")) == pairs_in(shown)
        lists.append(lists_from(given, tmp_path, "item-knn", shown).assign(known=known))
    out = tmp_path / "users.parquet"
    lists = {"theirs": pd.concat(lists)}
    result = bigloco.evaluate(store, ["item-knn", "social"], lists=lists, per_user=out, **options)
    for known, at in result["methods"]["item-knn"]["by_history"].items():
        theirs = result["methods"]["theirs"]["by_history"][known]
        assert at["users"] == tested[counts > int(known)]["user"].nunique() > 0
        assert at["lift"]["score"] == pytest.approx(theirs["lift"]["score"], abs=2e-3)
    rows = pd.read_parquet(out)
    sizes = tested.groupby("user").size()[rows["user"]].to_numpy()
    assert (rows["true_items"] == sizes - rows["known"]).all()
    cold = bigloco.evaluate(store, "social", **options | {"split": "users"})["methods"]["social"]
    assert result["methods"]["social"]["by_history"]["0"]["metrics"] == cold["metrics"]


def test_a_purchase_never_predicts_itself(store):
    """Purchases are pure noise, so nothing can beat chance at any length of history."""
    rng = np.random.default_rng(0)
    purchases = rng.permuted(np.tile(np.arange(200) < 12, (240, 1)), axis=1)
    bigloco.ingest(store, planted(240, 20, 8)[0], purchases.astype(float))
    result = bigloco.evaluate(store, ["loco", "item-knn"], split="history", folds=2, run_folds=1)
    for method in result["methods"].values():
        assert list(method["by_history"]) == ["0", "1", "2", "3", "5", "10"]
        for known, at in method["by_history"].items():
            chance = (12 - int(known)) / (200 - int(known))
            assert at["metrics"]["precision@20"]["mean"] == pytest.approx(chance, abs=0.015)


def test_held_out_items_against_a_dense_content_profile(store, tmp_path):
    likes, purchases = planted(150, 20, 60)
    features = (planted(60, 25, 1, seed=1)[0] + 0.1) * np.random.default_rng(0).uniform(
        1, 2, (60, 25)
    )
    bigloco.ingest(store, likes, purchases, item_features=features)
    options = {"split": "items", "folds": 2, "run_folds": 1}
    with pytest.raises(InputError, match="does not read the items' features"):
        bigloco.evaluate(store, write_split=tmp_path / "split", **options, rank=4, penalty=1)
    given = handed(tmp_path / "split")
    new, users = (given[name].iloc[:, 0].to_numpy(int) for name in ("new_items", "test_users"))
    assert len(new) == 30 and not given["purchases"]["item"].astype(int).isin(new).any()
    assert set(users) == set(np.flatnonzero(purchases[:, new].any(1)))
    purchases[:, new] = 0
    cosines = unit(purchases @ features) @ unit(features).T
    rows, items = np.indices(cosines.shape).reshape(2, -1)
    dense = {"user": rows, "item": items, "score": cosines.ravel()}
    out, report = tmp_path / "users.parquet", tmp_path / "report.html"
    result = bigloco.evaluate(store, lists={"dense": dense}, per_user=out, report=report, **options)
    found = pd.read_parquet(out).pivot(index="user", columns="method", values="precision@3")
    found = found[purchases.any(1)[found.index.astype(int)]]
    assert len(found) > 100 and (found["dense"] == found["content-profile"]).all()
    chance = pd.read_parquet(out)["true_items"].mean() / 30
    assert result["methods"]["loco"]["metrics"]["precision@3"]["mean"] > 2 * chance
    assert "Lift over content-profile" in report.read_text()
    with pytest.raises(InputError, match="nobody has bought"):
        bigloco.evaluate(store, "social", **options)


def test_lists_are_judged_as_written(store, tmp_path):
    bigloco.ingest(
        store,
        {"user": list("abc"), "page": list("ppp")},
        {"user": list("aabcc"), "item": list("xyxzy")},
    )

    def precisions(text):
        (tmp_path / "recs.csv").write_text(text)
        out = tmp_path / "users.csv"
        lists = {"mine": tmp_path / "recs.csv"}
        result = bigloco.evaluate(store, "popularity", folds=1, lists=lists, per_user=out)
        return result, pd.read_csv(out).query("method == 'mine'").set_index("user")["map@100"]

    rows = [(user, item) for user in "abc" for item in ("new", "x", "x", "newer", "y")]
    expected = {"a": (1 / 2 + 2 / 4) / 2, "b": 1 / 2, "c": 1 / 4 / 2}
    for text in (
        "user,item\n" + "".join(f"{u},{i}\n" for u, i in rows),
        "score,item,user\n"
        + "".join(f"{-n},{i},{u}\n" for n, (u, i) in list(enumerate(rows))[::-1]),
    ):
        result, found = precisions(text)
        assert dict(found) == pytest.approx({user: expected[user] for user in found.index})
    assert result["metric"] == "map@100"  # Five places hold the whole catalogue.
    with pytest.raises(InputError, match="No row of --lists mine"):
        precisions("user,item\nx,a\n")


def test_short_and_missing_lists_are_named(tall):
    users, items = np.nonzero(tall.purchases[:300])
    oracle = pd.DataFrame({"user": users, "item": items}).groupby("user").head(3)
    result = bigloco.evaluate(tall.store, "social", folds=2, lists={"oracle": oracle})
    found = result["methods"]["oracle"]
    assert result["metric"] == "precision@3" and found["metrics"]["precision@1"]["mean"] == 0.75
    assert "no list for 100 of 400 test users" in result["notes"][1]
    with pytest.raises(InputError, match="name of a method"):
        bigloco.evaluate(tall.store, lists={"loco": oracle})
    with pytest.raises(InputError, match="no list for any test user of fold"):
        bigloco.evaluate(tall.store, "popularity", lists={"one": oracle[:1]})
