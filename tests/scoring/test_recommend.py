import csv
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bigloco
from bigloco.errors import InputError, StorageError
from tests.support import assert_close, planted, scores, table_of


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """A store whose users from 100 on are cold, with a cold and a warm model."""
    folder = tmp_path_factory.mktemp("both")
    likes, purchases = planted(130, 30, 16)
    purchases[100:] = 0
    likes = np.pad(likes, ((0, 1), (0, 1)))
    likes[130, 30] = 1  # A page that no warm user likes.
    bigloco.ingest(folder / "data.zarr", likes, purchases)
    for name, method in (("cold", "loco"), ("warm", "als")):
        bigloco.fit(
            folder / "data.zarr", folder / name, method=method, rank=4, penalty=1, intercept=True
        )
    return folder, likes, purchases


def lists(result):
    found = {}
    for row in result["recommendations"].to_pylist():
        found.setdefault(int(row["user"]), []).append(int(row["item"]))
        assert row["rank"] == len(found[int(row["user"])])
    return found


@given(st.integers(0, 999), st.integers(1, 20), st.booleans())
def test_filters_in_any_combination(both, seed, top, warm):
    folder, _, purchases = both
    rng = np.random.default_rng(seed)
    options = {"store": folder / "data.zarr", "users": "all"}
    options |= {"warm_model": folder / "warm"} if warm else {}
    everything = lists(bigloco.recommend(folder / "cold", top=16, **options))
    allow = rng.random(16) < 0.8
    deny = rng.random(16) < 0.2
    exclude = rng.random((131, 16)) < 0.3
    tables = {
        "allow": {"item": np.flatnonzero(allow)},
        "deny": {"item": np.flatnonzero(deny)},
        "exclude": table_of(exclude, "item"),
    }
    used = {name: table for name, table in tables.items() if rng.random() < 0.7}
    barred = ("allow" in used) * ~allow | ("deny" in used) * deny | ("exclude" in used) * exclude
    found = lists(bigloco.recommend(folder / "cold", top=top, **options, **used))
    for user, ranked in everything.items():
        assert set(ranked) == set(range(16)) - set(
            np.flatnonzero(purchases[user]) if user < 130 else []
        )
        assert found.get(user, []) == [item for item in ranked if not barred[user, item]][:top]


def test_each_user_is_served_by_the_right_model(both):
    folder, store = both[0], both[0] / "data.zarr"
    result = bigloco.recommend(folder / "cold", store=store, warm_model=folder / "warm", top=1)
    assert result["users_by_source"] == {"als": 100, "loco": 30, "popularity": 1}
    assert set(lists(bigloco.recommend(folder / "cold", store=store))) == set(range(100, 131))
    assert set(
        lists(bigloco.recommend(folder / "cold", store=store, users={"user": [5, 101, 999]}))
    ) == {5, 101, 999}


def test_cold_model_fills_lists_that_a_stale_warm_model_cannot(both, store):
    folder, likes, purchases = both
    bigloco.ingest(store, likes, np.c_[purchases, np.eye(130)[0]])
    cold = bigloco.fit(store, rank=4, penalty=1)["model"]
    found = bigloco.recommend(cold, store=store, warm_model=folder / "warm", users=[5], allow={16})
    assert lists(found) == {5: [16]}


def test_rows_in_any_order_with_repeats_and_unknown_pages(both):
    folder, likes, _ = both
    table = table_of(likes[:20], "page")
    mess = pyarrow.concat_tables(
        [table, table[:50], pyarrow.table({"user": [3, 20, 20], "page": [777, 778, 30]})]
    )
    mess = mess.take(np.random.default_rng(0).permutation(len(mess)))
    result = bigloco.recommend(folder / "cold", mess)
    assert result["unknown_pages"] == 3 and result["users_by_source"] == {
        "loco": 20,
        "popularity": 1,
    }
    assert_close(scores(folder / "cold", mess)[:20], scores(folder / "cold", table), 1e-6)
    assert_close(scores(folder / "cold", mess)[20], both[2][:100].mean(0), 1e-6)


def test_batch_with_no_known_page_is_an_error(both, tmp_path):
    with pytest.raises(InputError, match="knows none.*'x'"):
        bigloco.recommend(
            both[0] / "cold", {"user": ["a"], "page": ["x"]}, out=tmp_path / "out.csv"
        )
    assert not list(tmp_path.iterdir())


def test_empty_input_gives_empty_output(both, tmp_path):
    (tmp_path / "in.csv").write_text("user,page\n")
    assert (
        bigloco.recommend(both[0] / "cold", tmp_path / "in.csv", out=tmp_path / "out.csv")["rows"]
        == 0
    )
    assert (tmp_path / "out.csv").read_text() == "user,rank,item,score,source\n"
    with pytest.raises(InputError, match="also an input"):
        bigloco.recommend(both[0] / "cold", tmp_path / "in.csv", out=tmp_path / "in.csv")


def test_formulas_stay_text_in_csv_only(store, tmp_path):
    users, items = ["=1+1", "-7"], ["@cmd", "+x"]
    likes = {"user": users, "page": ["p", "q"]}
    bigloco.ingest(store, likes, {"user": users, "item": items})
    model = bigloco.fit(store)["model"]

    def written(name, **options):
        result = bigloco.recommend(model, likes, out=tmp_path / name, **options)
        with (tmp_path / name).open(newline="") as file:
            rows = list(
                map(json.loads, file)
                if "json" in name
                else csv.DictReader(file, delimiter="\t" if "tsv" in name else ",")
            )
        return {row[column] for row in rows for column in ("user", "item")}, result["guarded_ids"]

    assert written("a.csv") == written("a.tsv") == ({"'=1+1", "-7", "'@cmd", "'+x"}, 3)
    assert written("b.csv", raw_ids=True) == written("c.jsonl") == ({*users, *items}, 0)


def test_folder_resumes_and_refuses_another_job(both, tmp_path, monkeypatch):
    monkeypatch.setattr("bigloco.serving.job._MOST_USERS_PER_TASK", 5)
    (folder, likes, _), out = both, tmp_path / "recs"
    expected = bigloco.recommend(folder / "cold", likes)["recommendations"]
    assert bigloco.recommend(folder / "cold", likes, out=out)["parts"] == 7
    for name in ("part-00002.parquet", "_SUCCESS"):
        (out / name).unlink()
    assert bigloco.recommend(folder / "cold", likes, out=out)["resumed_parts"] == 6
    assert (out / "_SUCCESS").exists() and pq.read_table(out).equals(expected)
    other = bigloco.fit(folder / "data.zarr", tmp_path / "other", rank=2, penalty=1)["model"]
    for model, table, top in (
        (other, likes, 10),
        (folder / "cold", likes[:, ::-1], 10),
        (folder / "cold", likes, 3),
    ):
        with pytest.raises(StorageError, match="cannot be resumed"):
            bigloco.recommend(model, table, top=top, out=out)
    assert (
        bigloco.recommend(other, likes[:5], out=out, overwrite=True)["rows"]
        == len(pq.read_table(out))
        == 50
    )
    with pytest.raises(StorageError, match="did not write"):
        bigloco.recommend(other, likes, out=tmp_path, overwrite=True)


def test_sources_keep_their_own_ids(store):
    tags, friends = {"user": ["a", "b"], "tag": [7, 8]}, {"user": ["a", "b"], "friend": [8, 7]}
    result = bigloco.ingest(
        store,
        [bigloco.Source(tags, "tags"), tags],
        {"user": ["a", "b"], "item": ["x", "y"]},
        friends=friends,
    )
    assert (result["pages"], result["sources"]) == (6, ["tags", "pages", "friends"])
    model = bigloco.fit(store, rank=2, penalty=1)["model"]
    loaded = bigloco.load_model(model)
    assert [loaded.recommend([7])[0].item, loaded.recommend(friends=[7])[0].item] == ["x", "y"]
    with pytest.raises(InputError, match="2 sources"):
        bigloco.recommend(model, tags)


def test_a_table_without_a_name_takes_the_source_that_is_left(store):
    tags, groups = ({"user": ["a", "b"], "page": ids} for ids in ([7, 8], [8, 7]))
    sources = [bigloco.Source(tags, "tags"), bigloco.Source(groups, "groups")]
    bigloco.ingest(store, sources, {"user": ["a", "b"], "item": [0, 1]})
    model = bigloco.fit(store, rank=2, penalty=1)["model"]
    new = [{"user": [user], "page": [7]} for user in (0, 1)]
    found = bigloco.recommend(model, [bigloco.Source(new[0], "groups"), new[1]], top=1)
    assert lists(found) == {0: [1], 1: [0]}
    again = bigloco.ingest(store, [sources[1], tags], append=True)
    assert again["likes"] == 4


def test_another_stores_sources_are_matched_or_refused(store, tmp_path):
    tags, friends = {"user": [0, 1], "tag": [7, 8]}, {"user": [2], "friend": [7]}
    items, other = {"user": [0, 1], "item": [0, 1]}, tmp_path / "other.zarr"
    bigloco.ingest(store, bigloco.Source(tags, "tags"), items)
    model = bigloco.fit(store, rank=2, penalty=1)["model"]
    bigloco.ingest(other, tags, friends=friends)
    found = bigloco.recommend(model, store=other, top=1)
    assert found["users_by_source"] == {"loco": 2, "popularity": 1}
    for tables in ({"friends": friends}, {"pages": bigloco.Source(tags, "groups")}):
        bigloco.ingest(other, overwrite=True, **tables)
        with pytest.raises(InputError, match="the model's are tags"):
            bigloco.recommend(model, store=other)


def test_a_warm_model_never_recommends_what_its_user_bought(both, store):
    folder, likes, purchases = both
    bigloco.ingest(store, likes)
    stored = bigloco.recommend(folder / "cold", store=store, warm_model=folder / "warm", top=16)
    found = lists(bigloco.recommend(folder / "cold", likes, warm_model=folder / "warm", top=16))
    assert found == lists(stored)
    loaded = bigloco.load_model(folder / "warm")
    for user in range(130):
        assert set(found[user]) == set(np.flatnonzero(purchases[user] == 0))
        online = loaded.recommend(user=user, top=16)
        assert {int(one.item) for one in online} == set(found[user])


def test_our_own_csv_can_be_read_back(store, tmp_path):
    users, items = ["@ann", "=bob", "'@cy"], ["+x", "@y", "'@y"]
    likes, seen = {"user": users, "page": ["p", "q", "r"]}, tmp_path / "seen.csv"
    bigloco.ingest(store, likes, {"user": users, "item": items})
    model = bigloco.fit(store)["model"]
    bigloco.recommend(model, {"user": ["@ann"], "page": ["p"]}, top=1, out=seen)
    assert '"\'@ann",1,"\'+x"' in seen.read_text()
    assert bigloco.recommend(model, likes, exclude=seen)["rows"] == 8
    assert bigloco.recommend(model, likes, deny=seen)["rows"] == 6
    assert bigloco.recommend(model, store=store, users=seen)["rows"] == 2
    allowed = bigloco.recommend(model, likes, allow=["'@y"])["recommendations"]
    assert set(allowed["item"].to_pylist()) == {"'@y"}
    warm = bigloco.fit(store, tmp_path / "warm", method="als")["model"]
    assert bigloco.predict(warm, seen)["rows_by_source"]["als"] == 1
    bigloco.ingest(store, items={"user": ["=bob"], "item": ["=new"]}, append=True)
    bigloco.update(warm, store)
    both, everything = {"store": store, "warm_model": warm}, tmp_path / "all.csv"
    bigloco.recommend(model, **both, users=["@ann"], allow=["=new"], out=everything)
    assert bigloco.recommend(model, **both, users=["@ann"], exclude=everything)["rows"] == 2


def test_loaded_model_is_safe_between_threads(both):
    loaded = bigloco.load_model(both[0] / "cold")
    rows = [np.flatnonzero(row) for row in both[1]] * 5
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(loaded.recommend, rows)) == list(map(loaded.recommend, rows))
