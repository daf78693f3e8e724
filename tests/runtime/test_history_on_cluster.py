"""Plain `fit`, with purchases and items' features, gives the same model on a cluster."""

import bigloco
from tests.methods.test_whole_life import features_of, tastes
from tests.support import as_matrix, assert_close


def test_a_cluster_gives_the_same_scores(client, store, tmp_path):
    likes, bought, _ = tastes(400)
    bought[:, 200:] = 0
    bigloco.ingest(store, likes, bought, item_features=features_of(240))
    there = bigloco.fit(
        store,
        tmp_path / "there",
        rank=8,
        penalty=1,
        purchase_rank=48,
        feature_weight=1,
        scheduler=client,
    )
    here = bigloco.fit(store, tmp_path / "here", **there["settings"])
    lists = (
        bigloco.recommend(one["model"], likes[:20], items=bought[:20], top=240)["recommendations"]
        for one in (there, here)
    )
    assert "/" in there["settings"]["purchase_weights"]
    assert_close(*map(as_matrix, lists))
