"""Friends of friends, and the weights of several sources."""

import numpy as np
import pytest

import bigloco
from tests.support import assert_close, basis, planted, ridge, scores, table_of, unit


def communities(users, groups, friends_each, seed=0):
    """A sparse graph in which most friends share a group, and each group has its own items."""
    rng = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), friends_each)
    other = rng.integers(0, users // groups, len(user)) * groups + user % groups
    graph = np.zeros((users, users))
    graph[user, np.where(rng.random(len(user)) < 0.9, other, rng.integers(0, users, len(user)))] = 1
    np.fill_diagonal(graph, 0)
    return np.maximum(graph, graph.T), np.eye(groups)[np.arange(users) % groups]


def test_a_friend_adds_what_is_predicted_without_their_purchases(store, model):
    graph, bought = communities(120, 6, 2)
    bought[::7, 0] = 1
    bigloco.ingest(store, friends=graph, items=bought)
    options = {"rank": 40, "penalty": 1, "intercept": True, "weighting": "none"}
    plain = scores(bigloco.fit(store, model, **options)["model"], friends=np.eye(120)[:5])
    bigloco.fit(store, model, friends_of_friends=0.5, **options)
    features = graph @ basis(graph, 40)
    centred, targets = features - features.mean(axis=0), bought - bought.mean(axis=0)
    for friend, found in enumerate(scores(model, friends=np.eye(120)[:5]) - plain):
        others = np.arange(120) != friend
        assert_close(
            found, 0.5 * centred[friend] @ ridge(centred[others], targets[others], 1), 0.01
        )


@pytest.mark.parametrize("rank", [20, 150])
def test_naming_a_friend_reveals_no_more_of_what_they_bought(store, tmp_path, rank):
    graph, bought = communities(200, 5, 2)
    bigloco.ingest(store, friends=graph, items=np.c_[bought, np.eye(200)])  # Each has a secret.
    options = {"rank": rank, "penalty": 0.3, "intercept": True, "pooling": 1}
    without, with_them = (
        np.diagonal(
            scores(
                bigloco.fit(store, tmp_path / str(weight), friends_of_friends=weight, **options)[
                    "model"
                ],
                friends=np.eye(200),
            )[:, 5:]
        )
        for weight in (0, 1.5)
    )
    assert (with_them <= without + 1e-3).all()


def test_tuning_uses_friends_of_friends_on_a_sparse_graph(store, model):
    graph, bought = communities(900, 30, 1)
    bigloco.ingest(store, friends=graph, items=bought)
    fitted, plain = (
        bigloco.fit(store, model, rank=300, purchase_rank=0, friends_of_friends=weight)
        for weight in (None, 0)
    )
    assert fitted["friends_of_friends"] > 0
    assert fitted["validation"]["map"] > 1.01 * plain["validation"]["map"]


def test_a_friend_who_buys_again_is_left_out_until_the_refit(store, model):
    graph, bought = communities(200, 5, 2)
    bigloco.ingest(store, friends=graph, items=bought)
    options = {"rank": 150, "penalty": 0.3, "intercept": True}
    found = []
    for weight in (0, 1.5):
        bigloco.fit(store, f"{model}-{weight}", friends_of_friends=weight, **options)
    bigloco.ingest(store, items={"user": [7], "item": [5]}, append=True)
    for weight in (0, 1.5):
        assert bigloco.update(f"{model}-{weight}", store)["action"] == "incremental"
        found.append(scores(f"{model}-{weight}", friends=np.eye(200)))
    assert_close(found[1][7], found[0][7])
    assert not np.allclose(found[1][8], found[0][8], atol=0.01)


def test_source_weights_scale_their_pages(store, model):
    likes, bought = planted(100, 40, 12)
    tables = [table_of(likes[:, :20], "page"), table_of(likes[:, 20:], "page")]
    bigloco.ingest(store, tables, bought)
    bigloco.fit(store, model, rank=40, penalty=1, source_weights="pages2=3")
    x = unit(likes * (1 + likes.sum(axis=0)) ** -0.35 * np.repeat([1, 3], 20))
    assert_close(scores(model, tables), x @ ridge(x, unit(bought), 1))
    with pytest.raises(bigloco.InputError, match="The sources are pages, pages2"):
        bigloco.fit(store, model, source_weights="tags=2")


def test_tuning_turns_down_a_source_of_noise(store, model):
    likes, bought = planted(600, 24, 24, topics=8)
    noise = np.random.default_rng(1).random((600, 400)) < 0.1
    bigloco.ingest(store, [table_of(likes, "page"), table_of(noise, "page")], bought)
    weights = bigloco.fit(store, model, rank=20, purchase_rank=0)["source_weights"]
    assert float(weights.partition("pages2=")[2]) < 1
