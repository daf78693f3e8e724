"""What the commands that use a model must never lose, mix up or exceed."""

import errno
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigloco
from bigloco.cli.text import arrow_rows, json_pieces
from bigloco.errors import BudgetError, InputError
from tests.support import contents, table_of


@pytest.fixture(scope="module")
def fitted(tall, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guards")
    return bigloco.fit(tall.store, folder / "model", rank=4, penalty=1)["model"]


def test_a_failed_export_leaves_the_earlier_one_whole(tall, fitted, model, tmp_path, monkeypatch):
    bigloco.export(fitted, tmp_path / "out")
    before = contents(tmp_path / "out")
    bigloco.fit(tall.store, model, rank=3, penalty=1)

    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("bigloco.jobs.export.page_vectors", full_disk)
    with pytest.raises(OSError):
        bigloco.export(model, tmp_path / "out")
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("pages", ["new", "new/*.csv", "n*/a.csv", "links"])
@pytest.mark.parametrize("option", ["out", "skip_bad_rows"])
def test_no_output_replaces_a_file_of_an_input(fitted, tmp_path, pages, option):
    for name in ("new", "links"):
        (tmp_path / name).mkdir()
    (file := tmp_path / "new/a.csv").write_text("user,page\na,1\n")
    (tmp_path / "links/b.csv").symlink_to(file)
    with pytest.raises(InputError, match="also an input"):
        bigloco.recommend(fitted, tmp_path / pages, **{option: file})
    assert file.read_text() == "user,page\na,1\n"


def test_parts_do_not_replace_the_exclusions_that_they_read(tall, fitted, tmp_path):
    bigloco.recommend(fitted, tall.new_likes, out=tmp_path / "seen")
    with pytest.raises(InputError, match="also an input"):
        bigloco.recommend(
            fitted, tall.new_likes, exclude=tmp_path / "seen", out=tmp_path / "seen", overwrite=True
        )


def test_no_output_lands_in_a_store_or_model(tall, fitted):
    for call in (
        lambda: bigloco.recommend(fitted, tall.new_likes, out=f"{fitted}/deep/lists.csv"),
        lambda: bigloco.recommend(fitted, tall.new_likes, skip_bad_rows=tall.store / "bad.jsonl"),
        lambda: bigloco.export(fitted, tall.store),
        lambda: bigloco.similar(fitted, out=tall.store / "similar.csv"),
    ):
        with pytest.raises(InputError, match="lies in the store or model"):
            call()


def test_pages_go_to_a_source_of_pages(store):
    items = {"user": ["a", "b"], "item": [1.0, 2.0]}
    bigloco.ingest(store, friends={"user": ["a", "b"], "friend": [8, 7]}, items=items)
    bigloco.ingest(store, {"user": ["a", "b"], "page": [7, 8]}, append=True)
    loaded = bigloco.load_model(bigloco.fit(store, rank=2, penalty=1)["model"])
    asked = [([7.0], {}), ({"pages": [7]}, {}), ({"friends": [7]}, {}), ([7], {"exclude": [1.0]})]
    assert [loaded.recommend(pages, **more)[0].item for pages, more in asked] == list("1122")
    assert [one.item for one in loaded.recommend([7], allow=[2, "x"])] == ["2"]
    assert loaded.recommend([7], allow=[]) == []


@pytest.mark.parametrize(
    "arguments",
    [
        {"pages": "jazz"},
        {"pages": 7},
        {"pages": [None]},
        {"pages": [1.5]},
        {"pages": {1: "much"}},
        {"pages": {1: np.inf}},
        {"top": 2.5},
        {"top": True},
        {"items": "12"},
        {"variety": "high"},
        {"most_per_group": 1},
        {"profiles": {"age": 30}},
        {"tags": [1]},
        {"user": 1},
    ],
)
def test_a_loaded_model_checks_its_arguments(fitted, arguments):
    with pytest.raises(InputError):
        bigloco.load_model(fitted).recommend(**arguments)


def test_a_user_with_an_empty_list_gets_popular_items(fitted):
    result = bigloco.recommend(fitted, pa.table({"user": ["a", "b"], "page": [["1"], []]}))
    assert result["users_by_source"] == {"loco": 1, "popularity": 1}


def test_small_steps_give_the_same_rows(tall, fitted, monkeypatch):
    barred = np.random.default_rng(0).random((450, 40)) < 0.3
    names = {"id": range(40), "name": ["x" * item for item in range(40)]}
    options = {"store": tall.store, "users": list(range(3, 430, 2)), "item_names": names}
    options["exclude"] = table_of(barred, "item")
    whole = bigloco.recommend(fitted, **options)["recommendations"]
    assert not barred[*(np.array(whole[side].to_pylist(), int) for side in ("user", "item"))].any()
    for name, size in {
        "users._ENTRIES_PER_BATCH": 300,
        "spilling._ROWS_AT_ONCE": 7,
        "choosing._USERS_AT_ONCE": 50,
        "numbering._MOST_BYTES": 90,
        "output._TEXT_AT_ONCE": 900,
        "job._MOST_USERS_PER_TASK": 130,
    }.items():
        monkeypatch.setattr(f"bigloco.serving.{name}", size)
    monkeypatch.setattr("bigloco.store.matrix.BLOCK_SIZE", 1000)
    assert bigloco.recommend(fitted, **options)["recommendations"].equals(whole)


def test_the_budget_that_a_refusal_names_is_enough(tall, fitted, tmp_path):
    many = tmp_path / "many.parquet"
    pq.write_table(pa.table({"user": np.arange(300_000), "page": np.arange(300_000) % 9}), many)
    for call in (
        lambda **memory: bigloco.recommend(fitted, many, top=3, **memory),
        lambda **memory: bigloco.recommend(fitted, store=tall.store, users="all", **memory),
        lambda **memory: bigloco.audience(fitted, tall.store, 1, **memory),
        lambda **memory: bigloco.similar(fitted, **memory),
        lambda **memory: bigloco.explain(fitted, tall.new_likes, user=1, **memory),
        lambda **memory: bigloco.export(fitted, tmp_path / "out", tall.new_likes, **memory),
    ):
        with pytest.raises(BudgetError) as refusal:
            call(memory="200MB")
        call(memory=re.search(r"--memory (\S+)", str(refusal.value))[1])


def test_a_refusal_counts_what_depends_on_ids_that_it_could_not_load(tall, fitted, monkeypatch):
    monkeypatch.setattr("bigloco.serving.allowance._SMALL", 0)
    monkeypatch.setattr("bigloco.jobs.audience._BYTES_PER_ROW", 10**5)
    monkeypatch.setattr("bigloco.jobs.explain._BYTES_PER_LINK", 10**7)
    for call in (
        lambda **memory: bigloco.audience(fitted, tall.store, item_list=range(40), **memory),
        lambda **memory: bigloco.explain(fitted, store=tall.store, user=1, **memory),
    ):
        with pytest.raises(BudgetError) as refusal:
            call(memory="200MB")
        call(memory=re.search(r"--memory (\S+)", str(refusal.value))[1])


def test_long_tables_print_in_pieces():
    table = pa.table({"id": [str(n) for n in range(4500)], "rank": range(4500)})
    pieces = list(json_pieces({"rows": table, "empty": table[:0], "n": 1}))
    assert json.loads("".join(pieces)) == {"rows": table.to_pylist(), "empty": [], "n": 1}
    assert max(map(len, pieces)) < len("".join(pieces)) / 2
    assert list(arrow_rows(table))[:3] == ["id    rank", "----  -----", "0     0"]
