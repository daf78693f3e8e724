"""Plain `fit`: what it learns from purchases and from items' features."""

from dataclasses import replace

import numpy as np
import pytest

import bigloco
from bigloco.kernels.block import Block
from bigloco.linalg.plan import Needs, make_plan
from bigloco.linalg.workspace import Workspace
from bigloco.methods.whole_life import method, neighbours
from bigloco.methods.whole_life.blending import draw_cases
from bigloco.methods.whole_life.history import NEIGHBOURS, USUAL_WEIGHTS, fit_history
from bigloco.runtime.executor import open_runtime
from bigloco.scoring.terms import dense
from bigloco.training.data import Sample, Training
from tests.support import as_matrix, assert_close, planted, scores, table_of

FIXED = {"rank": 8, "penalty": 1}


def tastes(users, seed=0, items=240):
    """Likes tell a user's genre, of four. Only purchases tell their author, of forty."""
    rng = np.random.default_rng(seed)
    author, of_item = rng.integers(0, 40, users), np.arange(items) % 40
    likes = rng.random((users, 24)) < np.where(author[:, None] % 4 == np.arange(24) % 4, 0.6, 0.03)
    likes[np.arange(users), author % 4] = True
    chance = (
        0.004 + 0.04 * (author[:, None] % 4 == of_item % 4) + 0.7 * (author[:, None] == of_item)
    )
    bought = rng.random((users, items)) < chance
    bought[np.arange(users), author] = True
    return likes * 1.0, bought * 1.0, author


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    folder = tmp_path_factory.mktemp("books")
    bigloco.ingest(folder / "data.zarr", *tastes(700)[:2])
    return folder / "data.zarr", bigloco.fit(folder / "data.zarr", folder / "model.zarr")


def history_of(store, rank, **plan):
    """The history of a store, and its purchases, in the store's own numbers."""
    opened = bigloco.open_store(store)
    with open_runtime(threads=2) as runtime:
        space = Workspace(runtime, replace(make_plan(Needs(columns=rank), runtime, ""), **plan))
        history = fit_history(Training(opened, runtime), space, rank, USUAL_WEIGHTS)
        history = replace(history, factors=dense(history.factors))
    return history, opened.to_scipy("purchases").toarray()


def as_dense(links):
    out = np.zeros((links.rows, links.rows))
    out[links.row_of_entries(), links.indices] = links.values
    return out


def broad_term(history):
    sources = history.weighting.pages[:, None] * history.factors
    return sources * history.strengths[0] @ history.factors.T


def counted(bought, exponent):
    """Each user's weight, and the scale of each pair of items."""
    lengths = bought.sum(axis=1)
    users = (lengths > 1) * np.maximum(lengths, 1) ** -exponent
    users *= lengths[lengths > 1].sum() / (users @ lengths)
    buyers = 3 + bought.sum(axis=0)
    return users, np.outer(buyers**-0.9, buyers**-0.3)


def test_at_full_rank_the_terms_are_the_counts(books):
    history, bought = history_of(books[0], 256)
    users, scale = counted(bought, 0.7)
    assert_close(broad_term(history), bought.T * users @ bought * scale)

    users, scale = counted(bought, 0.5)
    totals = (users * bought.sum(axis=1)) @ bought
    excess = (bought.T * users @ bought - np.outer(totals, totals) / totals.sum()) * scale
    np.fill_diagonal(excess, 0)
    found = as_dense(history.neighbours)
    assert_close(found[found > 0], excess[found > 0])
    assert_close(np.sort(found)[:, -NEIGHBOURS:], np.sort(excess)[:, -NEIGHBOURS:].clip(0))


def test_a_low_rank_keeps_the_strong_directions(books):
    history, bought = history_of(books[0], 64)
    balance = (1 + bought.sum(axis=0)) ** -0.25
    gram = (bought * balance).T * counted(bought, 0.7)[0] @ (bought * balance)
    np.testing.assert_allclose(history.strengths[0, :40], np.linalg.eigvalsh(gram)[:-41:-1], 0.05)


@pytest.mark.parametrize("work", [neighbours._WORK, 0])
def test_out_of_core_gives_the_same_history(books, monkeypatch, work):
    monkeypatch.setattr(neighbours, "_WORK", work)
    roomy, _ = history_of(books[0], 48)
    monkeypatch.setattr(neighbours, "_TASK_ENTRIES", 3000)
    plan = {
        "panels_in_memory": False,
        "slab_width": 16,
        "tile_rows": 64,
        "budget_bytes": 0,
        "memory_bytes": 0,
    }
    tight, _ = history_of(books[0], 48, **plan)
    assert_close(broad_term(tight), broad_term(roomy))
    assert_close(as_dense(tight.neighbours), as_dense(roomy.neighbours), 1e-6)


def test_a_sample_of_buyers_still_finds_the_neighbours(books, monkeypatch):
    exact = as_dense(history_of(books[0], 8)[0].neighbours)
    monkeypatch.setattr(neighbours, "_WORK", 10_000)
    sampled = as_dense(history_of(books[0], 8)[0].neighbours)
    best = np.arange(len(exact)), exact.argmax(axis=1)
    assert not np.allclose(sampled, exact)
    assert np.mean(sampled[best] > 0) > 0.95
    assert sampled[best].mean() == pytest.approx(exact[best].mean(), rel=0.1)


def test_a_shown_purchase_is_never_one_to_be_found():
    rng = np.random.default_rng(0)
    rows = [np.sort(rng.choice(50, size, replace=False)) for size in rng.integers(1, 25, 90)]
    truth = Block(np.cumsum([0, *map(len, rows)]), np.concatenate(rows).astype(np.int32))
    drawn = draw_cases(Sample(np.arange(90), Block.empty(90), truth, Block.empty(90)), 0)
    assert list(drawn) == [1, 3, 10]
    for length, (users, shown, hidden) in drawn.items():
        assert (shown.counts == length).all() and hidden.counts.all()
        for case, user in enumerate(users):
            both = [*shown.slice(case, case + 1).indices, *hidden.slice(case, case + 1).indices]
            assert sorted(both) == rows[user].tolist()


def test_one_purchase_finds_the_author_with_or_without_likes(books):
    loaded, (likes, _, authors) = bigloco.load_model(books[1]["model"]), tastes(60, seed=1)

    def share_right(has_likes, has_bought, source):
        right = []
        for row, author in zip(likes, authors, strict=True):
            pages, items = np.flatnonzero(row * has_likes), [author] * has_bought
            found = loaded.recommend(pages, 5, items=items, exclude=[author])
            assert {one.source for one in found} == {source}
            right += [int(one.item) % 40 == author for one in found]
        return np.mean(right)

    assert share_right(True, False, "loco") < 0.25
    assert share_right(True, True, "loco+purchases") > 0.9
    assert share_right(False, True, "purchases") > 0.9
    assert len(loaded.recommend([], 5, items=range(235))) == 5
    tuned = books[1]["validation"]["history"][0]
    assert tuned["purchases"] == 1 and tuned["map"] > 2 * tuned["likes_alone_map"]


def test_settings_give_the_model_again_and_cold_users_get_loco(books, model):
    (store, facts), (likes, bought, _) = books, tastes(30, seed=2)

    def lists(path, **given):
        return bigloco.recommend(path, likes, top=20, **given)["recommendations"]

    bigloco.fit(store, model, **facts["settings"])
    assert lists(model, items=bought).equals(lists(facts["model"], items=bought))
    without = facts["settings"] | {"purchase_rank": 0, "purchase_weights": None}
    assert bigloco.fit(store, model, **without)["inputs"] == ["likes"]
    assert lists(model).equals(lists(facts["model"]))


def test_a_rank_and_a_penalty_add_no_term_unless_asked(books, model):
    assert bigloco.fit(books[0], model, **FIXED)["inputs"] == ["likes"]
    before = scores(model, likes := tastes(10, seed=3)[0])
    asked = bigloco.fit(books[0], model, **FIXED, purchase_rank=16)
    assert asked["inputs"] == ["likes", "purchases"]
    assert asked["settings"]["purchase_weights"] != USUAL_WEIGHTS
    np.testing.assert_array_equal(scores(model, likes), before)


@pytest.mark.parametrize(
    "options",
    [
        {"purchase_weights": "1:1,0,0"},
        {"purchase_weights": "much"},
        {"purchase_weights": "0:1,0,0,0,0,0,0,0,0"},
        {"purchase_weights": "1:1,0,0,0,-1,0,0,0,0"},
        {"purchase_weights": "1:1,nan,0,0,0,0,0,0,0"},
        {"purchase_weights": USUAL_WEIGHTS, "purchase_rank": 0},
    ],
)
def test_bad_weights_are_refused(books, model, options):
    with pytest.raises(bigloco.BiglocoError, match="--purchase-weights"):
        bigloco.fit(books[0], model, **options)


@pytest.mark.parametrize(
    "bought", [np.eye(6)[np.arange(120) % 6], np.ones((120, 1)), np.ones((120, 5))]
)
def test_purchases_that_tell_nothing_do_no_harm(store, model, bought):
    likes = planted(120, 20, 4)[0]
    bigloco.ingest(store, likes, bought)
    bigloco.fit(store, model)
    found = bigloco.load_model(model).recommend([0, 4], 3, items=[0])
    assert len(found) == min(3, bought.shape[1] - 1)
    assert np.isfinite([one.score for one in found]).all()


def test_a_short_budget_lowers_the_purchase_rank_and_says_so(books, model, monkeypatch, caplog):
    monkeypatch.setattr(method, "history_bytes", lambda _, rank: rank * 20_000_000)
    facts = bigloco.fit(books[0], model, rank=8, memory="1200MB")
    assert facts["settings"]["purchase_rank"] == 32
    assert "Memory limited the model: purchases have rank 32" in caplog.text


def features_of(items):
    """An item's author, and then its genre."""
    return np.c_[np.eye(40)[np.arange(items) % 40], np.eye(4)[np.arange(items) % 4]]


def test_new_items_get_the_ridge_regression_of_the_others(store, model):
    likes, bought, _ = tastes(300)
    bought[:, 200:], features = 0, features_of(240) * np.r_[np.ones(40), 1, 1, 1, 500]
    features[[5, 239]] = 0
    bigloco.ingest(store, likes, bought, item_features=features)
    bigloco.fit(store, model, **FIXED, intercept=True)
    own = np.pad(np.nan_to_num(scores(model, likes[:20])), ((0, 0), (0, 40)))[:, :239]
    bigloco.fit(store, model, **FIXED, intercept=True, feature_weight=2)

    buyers, held = bought.sum(axis=0)[:239], (features[:239] != 0) * 1.0
    teaches = (buyers > 0) & held.any(axis=1)
    mean, taught = own[:, teaches].mean(axis=1, keepdims=True), held[teaches]
    weights = np.linalg.solve(
        taught.T @ taught + 2 * np.eye(44), taught.T @ (own - mean).T[teaches]
    )
    share = 2 / (2 + buyers) * held.any(axis=1)
    assert_close(scores(model, likes[:20]), own + share * (mean + (held @ weights).T - own), 5e-3)


def test_a_new_item_is_recommended_by_its_author_and_counts_as_a_purchase(store, model):
    likes, bought, _ = tastes(700)
    bought[:, 200:] = 0
    bigloco.ingest(store, likes, bought, item_features=features_of(240))
    bigloco.fit(store, model, rank=8, purchase_rank=8)
    loaded = bigloco.load_model(model)
    best = [loaded.recommend([], 1, items=[n], allow=range(200, 240))[0].item for n in range(40)]
    assert best == [str(200 + n) for n in range(40)]
    found = loaded.recommend([], 5, items=[203])
    assert all(one.source == "purchases" and int(one.item) % 4 == 3 for one in found)


def test_an_update_learns_new_purchases_and_new_items(store, model, tmp_path):
    likes, bought, _ = tastes(700)
    bigloco.ingest(store, likes[:690], bought[:690])
    settings = bigloco.fit(store, model, rank=24)["settings"]
    more = table_of(likes[690:], "page", 690), table_of(bought[690:], "item", 690)
    bigloco.ingest(store, *more, item_features=features_of(242), append=True)
    assert bigloco.update(model, store)["action"] == "incremental"
    bigloco.fit(store, tmp_path / "fresh.zarr", **settings)

    likes, bought, _ = tastes(20, seed=4)
    updated, fresh = (
        as_matrix(bigloco.recommend(one, likes, items=bought, top=999)["recommendations"])
        for one in (model, tmp_path / "fresh.zarr")
    )
    assert updated.shape == (20, 242)
    assert_close(updated, fresh, 0.02)
