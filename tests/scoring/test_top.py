import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bigloco.kernels import ranking
from bigloco.kernels.block import Block, offsets_of
from bigloco.scoring.catalogue import Catalogue


@settings(max_examples=150)
@given(
    st.integers(0, 10**6),
    st.integers(1, 900),
    st.integers(0, 5),
    st.integers(1, 1000),
    st.booleans(),
)
def test_lists_equal_brute_force(seed, items, rank, top, biased):
    """Small integers make scores exact and ties common."""
    rng = np.random.default_rng(seed)
    factors = (rng.integers(-2, 3, (items, rank)) * 2 ** rng.integers(0, 6, (items, 1))).astype(
        np.float32
    )
    users = rng.integers(-2, 3, (9, rank)).astype(np.float32)
    bias = rng.integers(-9, 9, items).astype(np.float32) * biased
    order, eligible = rng.permutation(items), rng.random(items) < rng.random()
    barred = rng.random((9, items)) < rng.random((9, 1))
    excluded = Block(offsets_of(barred.sum(1)), np.nonzero(barred)[1].astype(np.int32))
    top = top if seed % 2 else top % 12 + 1

    exact = users @ factors.T + bias
    pruned = Catalogue(order, eligible, factors, bias).search(users, top, excluded)
    whole = Catalogue(order, eligible, None, bias).select(users @ factors.T, top, excluded)
    for user in range(9):
        expected = [
            i
            for i in order[np.argsort(-exact[user, order], kind="stable")]
            if eligible[i] and not barred[user, i]
        ][:top]
        for found, found_scores in (pruned, whole):
            assert found[user][found[user] >= 0].tolist() == expected
            assert found_scores[user][: len(expected)].tolist() == exact[user, expected].tolist()


def test_scores_do_not_depend_on_the_batch():
    rng = np.random.default_rng(0)
    factors = np.repeat(rng.normal(size=(300, 37)).astype(np.float32), 3, axis=0)
    users = rng.normal(size=(600, 37)).astype(np.float32)
    catalogue = Catalogue(np.arange(900), np.ones(900, bool), factors, None)
    together = catalogue.search(users, 9, Block.empty(600))
    assert (together[0].reshape(-1, 3) % 3 == [0, 1, 2]).all()
    for user in (0, 599):
        alone = catalogue.search(users[[user]], 9, Block.empty(1))
        assert all((one[0] == many[user]).all() for one, many in zip(alone, together, strict=True))


def test_hopeless_items_are_never_scored(monkeypatch):
    rng, scanned = np.random.default_rng(0), []
    factors = (rng.normal(size=(20_000, 16)) / np.arange(1, 20_001)[:, None]).astype(np.float32)
    monkeypatch.setattr(
        "bigloco.scoring.catalogue.collect",
        lambda tile, *rest: (scanned.append(tile.size), ranking.collect(tile, *rest)),
    )
    catalogue = Catalogue(np.arange(20_000), np.ones(20_000, bool), rng.permutation(factors), None)
    catalogue.search(rng.normal(size=(50, 16)).astype(np.float32), 10, Block.empty(50))
    assert sum(scanned) < 0.02 * 50 * 20_000
