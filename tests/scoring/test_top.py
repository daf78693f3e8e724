import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bigloco.kernels.block import Block, offsets_of
from bigloco.kernels.ranking import Candidates, Queries, empty_heaps
from bigloco.kernels.scanning import PackedItems, group_bias, pack, scan
from bigloco.kernels.vectors import PAIR_LANES
from bigloco.model.model import Inputs, Model, Votes, Weighting
from bigloco.scoring.catalogue import Catalogue
from bigloco.scoring.scorer import Scorer
from tests.scoring.test_blend import block_of
from tests.support import assert_close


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


@pytest.mark.parametrize("rank", [1, 2, 33, 400])
def test_scores_closer_than_the_packing_keep_their_order(rank):
    rng = np.random.default_rng(rank)
    factors = (rng.normal(size=rank) + 1e-4 * rng.normal(size=(3000, rank))).astype(np.float32)
    factors[::64] *= 50  # A chunk's longest row sets the unit for all of its rows.
    bias = np.where(np.arange(3000) % 64, 1e3, -1e5).astype(np.float32) / 1e3
    users = rng.normal(size=(20, rank)).astype(np.float32)
    catalogue = Catalogue(np.arange(3000), np.ones(3000, bool), factors, bias)
    whole, best = (catalogue.search(users, top, Block.empty(20)) for top in (3000, 60))
    assert (best[0] == whole[0][:, :60]).all()
    assert_close(whole[1], np.take_along_axis(users @ factors.T + bias, whole[0], axis=1), 1e-5)


def test_hopeless_items_are_never_scored():
    rng, items = np.random.default_rng(0), np.arange(20_000, dtype=np.int32)
    factors = (rng.normal(size=(20_000, 16)) / (1 + items[:, None])).astype(np.float32)
    candidates = Candidates(factors, np.zeros(20_000, np.float32), items, items)
    users = rng.normal(size=(50, 16)).astype(np.float32)
    rows = pack(factors, items)
    packed = PackedItems(rows, group_bias(candidates.bias), rows, np.empty((20_000, 0), "f4"))
    queries = Queries(users, np.ones(50, np.float32), np.empty((50, 0), np.float32))
    met = scan(queries, candidates, packed, Block.empty(50), empty_heaps(50, 10))
    assert 50 <= met < 0.02 * 50 * len(rows.words)


@pytest.mark.parametrize("features", ["", "+avx2"])
def test_other_processors_give_the_same_lists(tmp_path, features):
    if features and not PAIR_LANES:
        pytest.skip("this processor has no AVX2")
    target = {"CPU_NAME": "generic", "CPU_FEATURES": features, "CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", __file__, "-k", "closer or batch"],
        env=os.environ | {f"NUMBA_{name}": value for name, value in target.items()},
        check=True,
    )


@given(st.integers(0, 10**6), st.integers(1, 500), st.integers(1, 30))
def test_lists_by_votes_equal_brute_force(seed, items, top):
    """The first pages have enough voters to be hot, and values have either sign."""
    rng = np.random.default_rng(seed)

    def integers(rows, columns, share):
        return rng.integers(-1, 4, (rows, columns)) * (rng.random((rows, columns)) < share)

    links = integers(20, 300, 1 / (1 + np.arange(20)[:, None]) ** 2)
    ballots, likes = integers(300, items, 1 / (2 + np.arange(items))), integers(9, 20, 0.4)
    voters, weights = (rng.integers(-1, 4, size).astype(np.float32) for size in (300, items))
    barred, eligible = rng.random((9, items)) < 0.1, rng.random(items) < 0.9
    likes[:, -1], order, ones = 1, rng.permutation(items), np.ones(items, np.float32)
    votes = Votes(Weighting(np.ones(20, "f4")), block_of(links), voters, block_of(ballots), weights)
    scorer, rows = (
        Scorer(Model(ones, order, votes=votes), eligible),
        Inputs.of(likes=block_of(likes)),
    )

    exact = likes @ links * voters @ ballots * weights
    assert (scorer.whole_scores(rows) == exact).all()
    assert (scorer.whole_scores(rows, order[:3]) == exact[:, order[:3]]).all()
    for user, found in enumerate(scorer.top(rows, top, block_of(barred)).items):
        ranked = order[np.argsort(-exact[user, order], kind="stable")]
        assert found[found >= 0].tolist() == [*ranked[(eligible & ~barred[user])[ranked]][:top]]
