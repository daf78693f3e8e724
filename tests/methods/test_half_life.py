import numpy as np
import pytest

import bigloco
from tests.support import assert_close, basis, planted, scores, table_of, unit

DAY, START = 86_400, 1_700_000_000


@pytest.mark.parametrize("users, pages", [(200, 40), (60, 150)])
def test_a_half_life_is_weighted_least_squares(store, model, users, pages):
    likes, bought = planted(users, pages, 20)
    days = np.random.default_rng(0).integers(0, 100, bought.shape)
    times = START + DAY * days[bought > 0]
    bigloco.ingest(store, likes, table_of(bought, "item").append_column("time", [times]))
    fading = bought * 0.5 ** ((days[bought > 0].max() - days) / 14)
    weights = fading.sum(axis=1) / bought.sum(axis=1)
    scale = weights.sum() / np.square(weights).sum()

    bigloco.fit(store, model, rank=4, penalty=2, weighting="paper", half_life="2w")
    e = likes @ basis(likes, 4)
    gram = scale * e.T @ (weights[:, None] * e) + 2 * np.eye(4)
    assert_close(
        scores(model, likes), e @ np.linalg.solve(gram, scale * e.T @ (unit(bought) * fading))
    )
    popular = fading.sum(axis=0) / weights.sum()
    stranger = bigloco.load_model(model).recommend(["?"], top=20)
    assert_close([one.score for one in stranger], np.sort(popular)[::-1])

    bigloco.fit(store, model, method="popularity", half_life=14)
    assert_close(scores(model, likes)[0], popular)


def test_a_half_life_needs_times(tall, model):
    with pytest.raises(bigloco.InputError, match="needs a time for every purchase"):
        bigloco.fit(tall.store, model, half_life="30d")


def shop_over_a_year(drifts, users=2500, tastes=8):
    """Each taste has its own pages, and buys from a window of its own items that may slide."""
    rng = np.random.default_rng(0)
    taste, day = rng.integers(0, tastes, users), np.linspace(0, 365, users)
    pages = taste[:, None] + tastes * rng.integers(0, 10, (users, 4))
    slide = (day // 15).astype(int) * 2 * drifts
    items = taste[:, None] + tastes * (slide[:, None] + rng.geometric(0.3, (users, 3)))
    return (
        {"user": np.repeat(np.arange(users), 4), "page": pages.ravel()},
        {
            "user": np.repeat(np.arange(users), 3),
            "item": items.ravel(),
            "time": np.repeat(START + DAY * day, 3).astype(int),
        },
    )


@pytest.mark.parametrize("drifts", [True, False])
def test_tuning_fades_old_purchases_only_if_tastes_drift(store, drifts):
    bigloco.ingest(store, *shop_over_a_year(drifts))

    def judged(method, **options):
        result = bigloco.evaluate(store, method, split="time", before=START + 350 * DAY, **options)
        return result["methods"][method]["metrics"]["map@100"]["mean"]

    tuned, all_time = (judged("loco", purchase_rank=0, half_life=span) for span in (None, "none"))
    if drifts:
        assert tuned > 1.5 * max(all_time, judged("popularity", half_life="15d"))
    else:
        assert tuned == pytest.approx(all_time)
