import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bigloco
from bigloco.errors import InputError, StorageError
from bigloco.ingestion.sorting import group_by_row
from bigloco.runtime.location import locate
from tests.support import contents, pairs, planted, table_of

LIKES = {"user": ["a", "a", "b"], "page": ["p", "q", "p"]}
ITEMS = {"user": ["a"], "item": ["i"]}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame,
        pl.DataFrame,
        lambda d: pd.DataFrame(d, dtype="category"),
        lambda d: pl.DataFrame(d).cast(pl.Categorical),
    ],
)
def test_frames(store, frame):
    result = bigloco.ingest(store, frame(LIKES), frame(ITEMS))
    assert set(pairs(store)) == {("a", "p"), ("a", "q"), ("b", "p")}
    assert (result["users_with_both"], result["cold_users"]) == (1, 1)


rows = st.lists(
    st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(1, 5), st.integers(0, 3)),
    min_size=1,
)


@given(st.lists(rows, min_size=1, max_size=3))
def test_appends_equal_one_ingest_and_follow_the_rules_for_repeats(tmp_path_factory, batches):
    store, sums, latest = tmp_path_factory.mktemp("append") / "data.zarr", {}, {}
    for n, batch in enumerate(batches):
        table = dict(zip(("user", "item", "rating", "time"), zip(*batch, strict=True), strict=True))
        bigloco.ingest(
            store,
            bigloco.Source(table, columns="page=item,value=rating"),
            ratings=table,
            append=n > 0,
            batch=f"night {n}",
        )
        for user, item, value, time in batch:
            key = (str(user), str(item))
            sums[key] = sums.get(key, 0) + value
            latest[key] = (time, value) if time >= latest.get(key, (0,))[0] else latest[key]
    assert pairs(store) == sums
    assert pairs(store, "ratings") == {key: value for key, (_, value) in latest.items()}
    assert pairs(store, "purchases") == dict.fromkeys(sums, 1)
    opened = bigloco.open_store(store)
    flipped = opened.relation("likes").by_column.load()
    assert (opened.to_scipy("likes").T.tocsr().indices == flipped.indices).all()


@pytest.mark.parametrize("min_likes", [1, 2])
def test_retrying_an_append_does_not_add_values_twice(store, min_likes):
    plays = bigloco.Source({**LIKES, "plays": [1, 2, 3]}, columns="value=plays")
    bigloco.ingest(store, bigloco.Source({**LIKES, "n": [1] * 3}, columns="value=n"), ITEMS)
    expected = {("a", "p"): 2, ("b", "p"): 4} | ({("a", "q"): 3} if min_likes == 1 else {})
    for _ in range(3):
        bigloco.ingest(store, plays, append=True, min_likes=min_likes)
        assert pairs(store) == expected


def test_a_repeated_table_is_skipped_and_the_others_are_read(store, caplog):
    plays = bigloco.Source({**LIKES, "plays": [1, 2, 3]}, columns="value=plays")
    bigloco.ingest(store, plays)
    result = bigloco.ingest(store, plays, ITEMS, append=True)
    assert (result["purchases"], result["repeated_tables"]) == (1, ["the dict"])
    assert pairs(store)["a", "p"] == 1
    assert bigloco.ingest(store, forget=["b", "nobody"])["users"] == 1
    assert "['nobody']" in caplog.text
    with pytest.raises(InputError, match="Name the source"):
        bigloco.ingest(store, [LIKES, LIKES], append=True)


def test_the_same_table_for_another_source_is_no_retry(store):
    for name in ("tags", "groups"):
        plays = bigloco.Source({**LIKES, "n": [1, 2, 3]}, name, columns="value=n")
        result = bigloco.ingest(store, plays, append=store.exists())
    assert (result["sources"], result["likes"]) == (["tags", "groups"], 6)


def test_rows_without_values_never_add_up(store):
    plays = bigloco.Source({**LIKES, "n": [5, 2, 3]}, "pages", columns="value=n")
    plain = bigloco.Source({"user": ["a", "b", "b"], "page": ["p", "r", "r"]}, "pages")
    friends = {"user": ["a", "b"], "friend": ["b", "a"]}
    expected = {("a", "p"): 5, ("a", "q"): 2, ("b", "p"): 3, ("b", "r"): 1}
    expected |= {("a", "b"): 1, ("b", "a"): 1}
    bigloco.ingest(store, [plain, plays], friends=friends, mutual_friends=True)
    assert pairs(store) == expected
    bigloco.ingest(store, plain, friends=friends, append=True)
    assert pairs(store) == expected
    later = bigloco.Source({"user": ["b"], "page": ["r"], "n": [7]}, columns="value=n")
    bigloco.ingest(store, later, append=True)
    assert pairs(store) == expected | {("b", "r"): 7}


def test_the_only_user_with_likes_and_purchases_can_be_forgotten(store):
    bigloco.ingest(store, LIKES, {"user": ["a", "c"], "item": ["i", "i"]})
    for _ in range(2):
        assert bigloco.ingest(store, forget=["a"])["users_with_both"] == 0


def test_a_later_rating_without_a_time_wins(store):
    bigloco.ingest(store, ratings={**ITEMS, "rating": [1], "time": ["2020-01-01"]})
    bigloco.ingest(store, ratings={**ITEMS, "rating": [5]}, append=True)
    assert pairs(store, "ratings") == {("a", "i"): 5}


def test_sorting_on_disk_is_stable(tmp_path, monkeypatch):
    monkeypatch.setattr("bigloco.ingestion.sorting.PIECE", 64)
    rows = np.random.default_rng(0).zipf(1.5, 5000).clip(0, 300).astype(np.int32)
    numbered = np.arange(5000, dtype=np.int32)
    batches = [
        {"row": rows[at : at + 99], "indices": numbered[at : at + 99]} for at in range(0, 5000, 99)
    ]
    pieces = list(group_by_row(batches, np.bincount(rows), ["indices"], 1000, locate(tmp_path)))
    assert len(list(tmp_path.iterdir())) > 5 and not contents(tmp_path)
    assert (
        np.concatenate([fields["indices"] for _, fields in pieces])
        == np.argsort(rows, kind="stable")
    ).all()
    assert (np.concatenate([np.diff(indptr) for indptr, _ in pieces]) == np.bincount(rows)).all()


def test_order_and_repeats_of_rows_change_no_byte(tmp_path):
    table = table_of(planted(50, 70, 5)[0], "page")
    shuffled = table.take(np.random.default_rng(0).permutation(2 * len(table) - 99) % len(table))
    for name, likes in (("a", table), ("b", shuffled)):
        bigloco.ingest(tmp_path / name, likes)
    assert contents(next(tmp_path.glob("a/g-*"))) == contents(next(tmp_path.glob("b/g-*")))


def test_min_likes_and_mutual_friends(store):
    result = bigloco.ingest(store, LIKES, ITEMS, min_likes=2)
    assert set(pairs(store)) == {("a", "p"), ("b", "p")} and result["pruned_likes"] == 1
    bigloco.ingest(
        store,
        items=ITEMS,
        friends={"from": ["a", "c"], "to": ["b", "b"]},
        mutual_friends=True,
        overwrite=True,
    )
    assert set(pairs(store)) == {("a", "b"), ("b", "a"), ("c", "b"), ("b", "c")}
    bigloco.ingest(store, forget={"user": ["c"]})
    assert set(pairs(store)) == {("a", "b"), ("b", "a")}
    assert sorted(bigloco.open_store(store).ids("pages")) == ["a", "b"]


def test_no_user_in_common_shows_both_sides(store):
    with pytest.raises(InputError, match=r"\['a', 'b'\].*\['A'\]"):
        bigloco.ingest(store, LIKES, {"user": ["A"], "item": ["i"]})
    assert not list(store.parent.iterdir())


@pytest.mark.parametrize("text", ["", "\n\n", "user,page\n", "# nothing\n"])
def test_empty_files_are_named(store, tmp_path, text):
    (tmp_path / "likes.csv").write_text(text)
    with pytest.raises(InputError, match="likes.csv holds no rows"):
        bigloco.ingest(store, tmp_path / "likes.csv", ITEMS)


def test_replaces_only_when_asked_and_only_what_is_ours(store, tmp_path):
    bigloco.ingest(store, LIKES, ITEMS)
    with pytest.raises(StorageError, match="--overwrite"):
        bigloco.ingest(store, LIKES, ITEMS)
    (store / "notes.txt").write_text("mine")
    bigloco.ingest(store, LIKES, ITEMS, overwrite=True)
    assert (store / "notes.txt").exists() and len(list(store.glob("g-*"))) == 1
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "zarr.json").write_text('{"zarr_format": 3}')
    model = bigloco.fit(store)["model"]
    before = contents(tmp_path)
    for foreign in (tmp_path, store / "notes.txt", tmp_path / "other", model):
        with pytest.raises(StorageError):
            bigloco.ingest(foreign, LIKES, ITEMS, overwrite=True)
    assert contents(tmp_path) == before
