import numpy as np
import pyarrow.parquet as pq
import pytest

import bigloco
from bigloco.errors import InputError, StorageError
from tests.support import assert_close, ridge, scores, table_of


@pytest.mark.parametrize(
    "method", ["loco", "social", "cos-cos", "cbf-knn", "ridge", "cmf", "bpr-linmap", "popularity"]
)
def test_parts_sum_to_the_score(shop, model, method):
    bigloco.fit(shop.store, model, method=method, rank=6, penalty=1, intercept=True)
    expected = scores(model, shop.new_likes)[2]
    found = bigloco.explain(model, shop.new_likes, user=2)
    assert expected[int(found["item"])] == expected.max() == pytest.approx(found["score"], rel=1e-4)
    assert found["baseline"] + sum(
        page["contribution"] for page in found["pages"]
    ) == pytest.approx(found["score"], rel=1e-4)


def test_parts_are_the_weights_of_ridge_and_carry_names(tall, model):
    bigloco.fit(tall.store, model, rank=1000, penalty=1, weighting="none")
    names = {"id": list(range(150)), "name": [f"name {n}" for n in range(150)]}
    found = bigloco.explain(
        model, tall.new_likes, user=0, item=5, page_names=names, item_names=names
    )
    pages = [int(page["page"]) for page in found["pages"]]
    assert sorted(pages) == np.flatnonzero(tall.new_likes[0]).tolist()
    assert_close(
        [page["contribution"] for page in found["pages"]],
        ridge(tall.likes, tall.purchases, 1)[pages, 5],
    )
    assert found["item_name"] == "name 5" and found["pages"][0]["name"] == f"name {pages[0]}"
    row = bigloco.recommend(model, tall.new_likes, item_names=names)["recommendations"].to_pylist()[
        0
    ]
    assert row["item_name"] == f"name {row['item']}"
    with pytest.raises(InputError, match="no row"):
        bigloco.explain(model, tall.new_likes, user="nobody")


def test_kernel_explanation_says_that_it_does_not_add_up(tall, model):
    bigloco.fit(tall.store, model, method="loco-kernel", rank=6, penalty=1)
    found = bigloco.explain(model, tall.new_likes, user=0, item=4)
    assert not found["additive"] and int(found["pages"][0]["page"]) % 4 == 0


def vectors(folder, kind):
    table = pq.read_table(folder / f"{kind}s.parquet").to_pydict()
    return np.array(table["vector"])[np.argsort(np.array(table[kind], int))]


@pytest.mark.parametrize("intercept", [False, True])
def test_exported_vectors_give_the_scores(shop, model, tmp_path, intercept):
    bigloco.fit(shop.store, model, rank=6, penalty=1, intercept=intercept, weighting="paper")
    assert bigloco.export(model, tmp_path / "out", shop.new_likes)["dimensions"] == 6 + intercept
    users, items, pages = (vectors(tmp_path / "out", kind) for kind in ("user", "item", "page"))
    assert_close(users @ items.T, scores(model, shop.new_likes), 1e-5)
    assert_close(shop.new_likes @ pages[:, :6], users[:, :6], 1e-5)


def test_export_replaces_its_own_files_and_no_others(tall, model, tmp_path):
    bigloco.export(bigloco.fit(tall.store, model, rank=2, penalty=1)["model"], tmp_path / "out")
    bigloco.export(bigloco.fit(tall.store, model, method="svd", rank=3)["model"], tmp_path / "out")
    assert {file.name for file in (tmp_path / "out").iterdir()} == {
        "items.parquet",
        "users.parquet",
    }
    pq.write_table(table_of(tall.purchases, "item"), tmp_path / "items.parquet")
    with pytest.raises(StorageError, match="left alone"):
        bigloco.export(model, tmp_path)
