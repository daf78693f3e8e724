"""Batches, removals, forgetting, profiles and item features."""

import numpy as np
import pytest

import bigloco
from bigloco import Source
from bigloco.errors import InputError
from bigloco.ingestion import entries
from bigloco.ingestion.sorting import Tally
from bigloco.kernels.text import Text
from bigloco.runtime.location import locate
from bigloco.store.transaction import transaction
from tests.support import contents, pairs, planted, table_of

LIKES = {"user": ["a", "a", "b", "c"], "page": ["p", "q", "p", "p"]}


def bought(*rows):
    users, items, values = zip(*rows, strict=True)
    return Source({"user": list(users), "item": list(items), "n": list(values)}, columns="value=n")


def plain(*rows):
    columns = {"user": [user for user, _ in rows], "item": [item for _, item in rows]}
    return Source(columns, columns="value=")


def write(path, *lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def test_a_batch_is_known_in_any_order_and_any_files(store, tmp_path):
    rows = ["a,i,1", "b,i,2", "b,j,3"]
    one, two, whole = (
        Source(write(tmp_path / f"{n}.csv", "user,item,n", *some), columns="value=n")
        for n, some in enumerate([rows[:1], rows[1:], rows[::-1]])
    )
    bigloco.ingest(store, LIKES, [one, two])
    bigloco.ingest(store, items=bought(("c", "i", 1)), append=True)
    before = contents(store)
    for again in (whole, [two, one], two, bought(("b", "j", 3), ("a", "i", 1), ("b", "i", 2))):
        assert bigloco.ingest(store, items=again, append=True)["repeated_tables"]
    assert contents(store) == before


@pytest.mark.parametrize("pattern", ["", "*.csv"])
def test_a_folder_that_grows_adds_only_its_new_files(store, tmp_path, pattern):
    (folder := tmp_path / "orders").mkdir()
    orders = Source(folder / pattern, columns="value=n")
    write(folder / "1.csv", "user,item,n", "a,i,1")
    write(folder / "2.csv", "user,item,n", "a,i,2", "b,j,5")
    bigloco.ingest(store, LIKES, orders)
    bigloco.ingest(store, forget={"user": ["b"]})
    write(folder / "3.csv", "user,item,n", "a,i,1")  # The rows of the first, on another day.
    assert len(bigloco.ingest(store, items=orders, append=True)["repeated_tables"]) == 2
    assert pairs(store, "purchases") == {("a", "i"): 4}
    write(folder / "0.csv", "user,item,n", "c,i,7")
    for _ in range(2):
        bigloco.ingest(store, items=orders, append=True)
        assert pairs(store, "purchases") == {("a", "i"): 4, ("c", "i"): 7}
    bigloco.ingest(store, items=orders, append=True, batch="all again")
    assert pairs(store, "purchases") == {("a", "i"): 8, ("b", "j"): 5, ("c", "i"): 14}


def test_a_name_tells_a_repeat_from_a_retry(store):
    bigloco.ingest(store, LIKES, bought(("a", "i", 2)))
    for name in ("monday", "tuesday", "monday", None):
        bigloco.ingest(store, items=bought(("a", "i", 2)), append=True, batch=name)
    assert pairs(store, "purchases") == {("a", "i"): 6}
    bigloco.ingest(store, {"user": ["d"], "page": ["p"]}, append=True, batch="monday")
    with pytest.raises(InputError, match="named 'monday', with other rows"):
        bigloco.ingest(store, items=bought(("a", "i", 3)), append=True, batch="monday")
    with pytest.raises(InputError, match="--batch needs a name"):
        bigloco.ingest(store, LIKES, append=True, batch="")


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ([bought(("a", "i", 1)), bought(("a", "i", -1))], None),
        ([bought(("a", "i", 0))], None),
        ([bought(("a", "i", 0.1), ("a", "i", 0.2)), bought(("a", "i", -0.3))], None),
        ([bought(("a", "i", 10_000_000)), bought(("a", "i", -9_999_999))], 1),
        ([bought(("a", "i", 1)), bought(("a", "i", -1)), bought(("a", "i", 4))], 4),
        ([bought(("a", "i", 1)), bought(("a", "i", -3))], -2),
        ([plain(("a", "i")), bought(("a", "i", -1))], None),
        ([plain(("a", "i"), ("a", "i")), bought(("a", "i", 3)), bought(("a", "i", -1))], 2),
    ],
)
@pytest.mark.parametrize("at_once", [False, True])
def test_values_that_cancel_leave_no_pair(store, tables, expected, at_once):
    bigloco.ingest(store, LIKES, plain(("b", "j")))
    for items in [tables] if at_once else tables:
        result = bigloco.ingest(store, items=items, append=True)
    assert pairs(store, "purchases").get(("a", "i")) == expected
    assert result["items"] == 1 + (expected is not None)
    assert result["warm_users"] == 1 + ((expected or 0) > 0)
    assert result["signed"] == ["purchases"] * ((expected or 0) < 0)


def test_a_pair_keeps_its_earliest_real_time(store):
    def times():
        return bigloco.open_store(store).relation("likes").by_user.fields["time"].read().tolist()

    pair = {"user": ["a"], "page": ["p"]}
    bigloco.ingest(store, {**pair, "time": ["1971-01-01"]})
    assert bigloco.ingest(store, Source(pair, columns="time="), append=True)["timed"] == ["likes"]
    bigloco.ingest(store, {**pair, "time": ["1972-01-01"]}, append=True)
    assert times() == [365 * 86_400_000]


def test_lineage_lasts_only_while_pairs_are_gained(store):
    first = bigloco.ingest(store, LIKES, bought(("a", "i", 2), ("a", "j", 2)))["lineage"]
    assert bigloco.ingest(store, items=bought(("b", "i", 1)), append=True)["lineage"][:1] == first
    for change in (
        {"items": bought(("a", "i", 1), ("a", "j", -1))},
        {"remove_items": {"user": ["b"], "item": ["i"]}},
        {"remove_pages": {"user": ["b"], "page": ["p"]}},
        {"min_likes": 2, "items": bought(("c", "i", 1))},
    ):
        assert len(bigloco.ingest(store, append=True, **change)["lineage"]) == 1


def test_removals_add_no_id_and_take_ratings_along(store):
    ratings = {"user": ["a", "b", "c"], "item": ["i", "i", "j"], "rating": [5, 0, 4]}
    bigloco.ingest(store, LIKES, ratings=ratings)
    unliked = {"user": ["a", "nobody", "b"], "page": ["q", "p", "unknown"]}
    result = bigloco.ingest(
        store, remove_pages=unliked, remove_items={"user": ["a"], "item": ["i"]}
    )
    assert (result["users"], result["pages"], result["likes"]) == (3, 1, 3)
    bigloco.ingest(store, items=bought(("c", "j", -1)), append=True)
    assert pairs(store, "ratings") == {("b", "i"): 0}
    assert pairs(store, "purchases") == {("b", "i"): 1}


def test_a_forgotten_user_is_in_no_file_and_no_replay(store, small_tasks):
    leaver = "the-one-who-leaves"
    friends = {"user": ["a", leaver], "friend": [leaver, "b"]}
    bigloco.ingest(store, LIKES, bought(("a", "i", 1), (leaver, "rare", 1)), friends=friends)
    tonight = {
        "pages": {"user": [leaver, "d"], "page": ["secret", "p"]},
        "friends": {"user": ["c", "c"], "friend": [leaver, "a"]},
    }
    assert bigloco.ingest(store, **tonight, forget=[leaver])["forgotten_users"] == 1
    for replay in (tonight, {"friends": friends}):
        bigloco.ingest(store, **replay, append=True)
    assert set(pairs(store)) == {*zip(*LIKES.values(), strict=True), ("d", "p"), ("c", "a")}
    opened = bigloco.open_store(store)
    held = {name for kind in ("users", "pages", "items") for name in opened.ids(kind)}
    assert held == set("abcdpqi")
    assert not any(leaver.encode() in data for data in contents(store).values())


def test_forgetting_again_removes_what_a_killed_run_left(store):
    bigloco.ingest(store, LIKES)
    left = contents(store)
    version = bigloco.ingest(store, forget=["c"])["lineage"]
    for path, data in left.items():
        if path.parts[0].startswith("g-"):
            (store / path).parent.mkdir(parents=True, exist_ok=True)
            (store / path).write_bytes(data)
    assert bigloco.ingest(store, forget=["c"])["lineage"] == version
    assert len(list(store.glob("g-*"))) == 1


def test_a_store_can_be_emptied_and_filled_again(store):
    bigloco.ingest(store, LIKES, plain(("a", "i")))
    result = bigloco.ingest(store, forget=["a", "b", "c"])
    assert [result[name] for name in ("users", "pages", "items", "likes")] == [0] * 4
    bigloco.ingest(store, {"user": ["d"], "page": ["p"]}, plain(("d", "j")), append=True)
    assert (pairs(store), pairs(store, "purchases")) == ({("d", "p"): 1}, {("d", "j"): 1})


def test_a_header_that_is_also_a_user_is_asked_about(store, tmp_path):
    bigloco.ingest(store, {"user": ["user", "a", "b"], "page": ["p"] * 3})
    leaving = write(tmp_path / "leaving.csv", "user", "a")
    with pytest.raises(InputError, match="header or the user"):
        bigloco.ingest(store, forget=leaving)
    assert bigloco.ingest(store, forget=Source(leaving, header=False))["users"] == 1


def test_a_later_profile_replaces_the_earlier_one(store, tmp_path, small_tasks):
    rows = [f"u{n},{'ab'[n % 2]},{'xy'[n // 2 % 2]}" for n in range(20)]
    first = write(tmp_path / "1.csv", "user,city,device", *rows)
    later = write(tmp_path / "2.csv", "user,city,device", "u0,b,x", "u1,,", "u2,b,x", "u2,a,")
    likes = {"user": ["u0", "u1"], "page": ["city=a", "p"]}
    bigloco.ingest(store, likes, profiles=first)
    bigloco.ingest(store, profiles=later, append=True)
    bigloco.ingest(
        tmp_path / "once", likes, profiles=[Source(one, "profiles") for one in (first, later)]
    )
    for path in (store, tmp_path / "once"):
        found = sorted(pair for pair in pairs(path) if pair[0] in ("u0", "u1", "u2", "u3"))
        assert ", ".join(map(" ".join, found)) == (
            "u0 city=a, u0 city=b, u0 device=x, u1 p, u2 city=a, u3 city=b, u3 device=y"
        )


def test_items_have_features_whether_or_not_they_are_bought(store, small_tasks):
    def features():
        opened = bigloco.open_store(store)
        items, names, matrix = (
            opened.ids("items"),
            opened.ids("features"),
            opened.to_scipy("item_features"),
        )
        flipped = opened.relation("item_features").by_column.load()
        assert (matrix.T.tocsr().indices == flipped.indices).all()
        return {(items[i], names[f]) for i, f in zip(*matrix.nonzero(), strict=True)}

    described = {"item": ["i", "new", "new"], "feature": ["red", "red", "big"]}
    profiles = {"item": ["i", "j", "k", "l"], "kind": ["hat", "hat", "shoe", "shoe"]}
    result = bigloco.ingest(
        store, LIKES, plain(("a", "j")), item_features=described, item_profiles=profiles
    )
    assert (result["items"], result["features"], result["item_features"]) == (5, 4, 7)
    assert bigloco.open_store(store).ids("items")[0] == "j"
    expected = features() - {("i", "kind=hat")} | {("i", "kind=shoe"), ("z", "red")}
    more = {"item_features": {"item": ["z"], "feature": ["red"]}, "append": True}
    bigloco.ingest(
        store, items=plain(("b", "new")), item_profiles={"item": ["i"], "kind": ["shoe"]}, **more
    )
    assert bigloco.ingest(store, forget=["a"])["items"] == 6
    assert features() == expected and pairs(store, "purchases") == {("b", "new"): 1}


def test_one_file_cannot_be_both_likes_and_purchases(store, tmp_path):
    path = write(tmp_path / "t.csv", "user,item,tag", "a,i,p", "b,j,p")
    with pytest.raises(InputError, match="both as likes and as purchases"):
        bigloco.ingest(store, Source(path, columns="page=item"), path)
    assert bigloco.ingest(store, path, path)["pages"] == 1


def test_pages_fall_in_popularity_again_once_likes_grow_by_half(store, small_tasks):
    likes = planted(60, 30, 5)[0]
    bigloco.ingest(store, table_of(likes[:10, ::-1], "page"))
    bigloco.ingest(store, table_of(likes, "page", first_user=10), append=True)
    counts = bigloco.open_store(store).relation("likes").by_column.counts()
    assert (np.diff(counts) <= 0).all() and counts.sum() == likes.sum() + likes[:10].sum()


def test_revisions_outgrow_their_first_type(store):
    bigloco.ingest(store, table_of(np.ones((5, 5)), "page"))
    bigloco.ingest(store, {"user": ["a"], "page": ["0"]}, append=True)
    with transaction(locate(store), "store") as writing:
        writing.carry_over(list(writing.previous.arrays()))
        writing.commit(writing.previous.facts | {"revision": 299})
    bigloco.ingest(store, {"user": ["b"], "page": ["0"]}, append=True)
    revisions = bigloco.open_store(store).relation("likes").by_column.fields["revision"].read()
    assert sorted(revisions)[-3:] == [0, 1, 300]


@pytest.mark.parametrize(
    "call",
    [
        lambda bad: Text.of(["a", "b"]).take(bad),
        lambda bad: Tally().add(bad, 2),
        lambda bad: entries.tally(bad, 2),
        lambda bad: entries.renumbered_keys(bad, np.arange(2), bad, np.arange(2)),
        lambda bad: entries.grouped(bad.astype(int), np.array([0, 2]), {}),
        lambda bad: entries.row_counts(entries.keys_of(bad, bad), 0, 2, None),
        lambda bad: entries.locate(np.zeros(3, int), bad[:0], 0, entries.keys_of(bad, bad)),
    ],
)
@pytest.mark.parametrize("number", [-1, 2])
def test_no_kernel_is_given_an_index_out_of_range(call, number):
    with pytest.raises(IndexError):
        call(np.array([0, number], np.int32))
