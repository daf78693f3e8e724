"""The scorer, on models with a history that are made up by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bigloco.kernels.block import Block, offsets_of
from bigloco.model.model import Factors, History, Inputs, Model, Votes, Weighting
from bigloco.scoring.scorer import Scorer
from bigloco.scoring.vectors import item_vectors, user_vectors
from tests.support import assert_close

PAGES, USERS, LENGTHS = 12, 14, np.array([1, 3, 10])


def block_of(matrix):
    rows, columns = np.nonzero(matrix)
    values = matrix[rows, columns].astype(np.float32)
    return Block(offsets_of((matrix != 0).sum(axis=1)), columns.astype(np.int32), values)


class Made:
    """A random model, some users, and their scores by the formula in the docs."""

    def __init__(self, seed, count, voted=False):
        rng = np.random.default_rng(seed)

        def normal(*shape):
            return rng.normal(size=shape).astype(np.float32)

        def sparse(rows, columns, share):
            return rng.random((rows, columns), np.float32) * (rng.random((rows, columns)) < share)

        sizes = (1 + np.arange(count, dtype=np.float32)[:, None]) ** -0.7
        pages, items, factors = normal(PAGES, 5), normal(count, 5) * sizes, normal(count, 3) * sizes
        bias, popularity = normal(count) * sizes[:, 0], sparse(1, count, 0.9)[0]
        sources, strengths = sparse(1, count, 0.9)[0], np.abs(normal(2, 3))
        neighbours, weights = sparse(count, count, 6 / count) * 3, normal(3, 2, 5)
        weights[..., [0, 4]], weights[:, 0, 0] = np.abs(weights[..., [0, 4]]), 0
        links, ballots = sparse(PAGES, 9, 0.4), sparse(9, count, 0.1)
        ones = Weighting(np.ones(PAGES, np.float32))
        votes = Votes(ones, block_of(links), np.ones(9, np.float32), block_of(ballots))
        self.model = Model(
            popularity,
            np.argsort(-popularity).astype(np.int32),
            Factors(ones, pages, items),
            votes if voted else None,
            bias=bias,
            history=History(
                Weighting(sources), factors, strengths, block_of(neighbours), LENGTHS, weights
            ),
        )
        likes = sparse(USERS, PAGES, 0.3) * (np.arange(USERS) % 3 > 0)[:, None]
        shares = np.array([0, 0, 1, 2, 5, 20, 300] * 2)[:, None] / count
        self.bought = sparse(USERS, count + 2, shares)  # Two items came after the model.
        self.rows = Inputs.of(likes=block_of(likes), purchases=block_of(self.bought))

        self.scores = likes @ (pages @ items.T + voted * links @ ballots) + bias
        known = (self.bought[:, :count] > 0) & (sources > 0)
        self.drew_on = likes.any(axis=1) + 2 * known.any(axis=1)
        self.scores[self.drew_on == 0] = popularity
        for user in np.flatnonzero(known.any(axis=1)):
            length, table = known[user].sum(), weights[:, self.drew_on[user] % 2]
            mine = np.array([np.interp(np.log(length), np.log(LENGTHS), one) for one in table.T])
            mine[:2] *= min(10 / length, 1) ** 0.5
            mean = known[user] / length
            low_rank = (mean * sources) @ factors * strengths @ factors.T
            self.scores[user] = mine @ [self.scores[user], popularity, *low_rank, mean @ neighbours]


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(2, 700), st.integers(1, 40), st.booleans(), st.booleans())
def test_lists_are_the_best_of_the_dense_scores(seed, count, top, voted, scaled):
    made, rng = Made(seed, count, voted), np.random.default_rng(seed + 1)
    allowed, scale = rng.random(count) < 0.8, rng.random(count) * 3 if scaled else None
    scorer, expected = Scorer(made.model, allowed, scale), made.scores * (scale if scaled else 1)
    assert_close(scorer.whole_scores(made.rows), expected, 1e-5)
    some = rng.integers(0, count, 4)
    np.testing.assert_allclose(scorer.whole_scores(made.rows, some), expected[:, some], atol=1e-4)

    ranking = scorer.top(made.rows, top, made.rows.purchases)
    assert ranking.drew_on.tolist() == made.drew_on.tolist()
    for user, (items, scores) in enumerate(zip(ranking.items, ranking.scores, strict=True)):
        may = allowed & (made.model.popularity > 0) & (made.bought[user, :count] == 0)
        found = items[items >= 0]
        assert may[found].all() and len(set(found)) == len(found) == min(top, may.sum())
        best = np.sort(expected[user, may])[::-1][:top]
        np.testing.assert_allclose(expected[user, found], best, atol=1e-4)
        np.testing.assert_allclose(scores[: len(found)], best, atol=1e-4)


def test_a_list_does_not_depend_on_the_other_users():
    made = Made(0, 500)
    scorer = Scorer(made.model)
    together = scorer.top(made.rows, 10)
    for user in range(USERS):
        alone = scorer.top(made.rows.slice(user, user + 1), 10)
        assert all((one[0] == many[user]).all() for one, many in zip(alone, together, strict=True))


@pytest.mark.parametrize("voted", [False, True])
def test_contributions_add_up_to_the_score(voted):
    made, scale = Made(1, 400, voted), np.linspace(0.5, 2, 400)
    scorer = Scorer(made.model, item_scale=scale)
    for user in range(USERS):
        rows = made.rows.slice(user, user + 1)
        parts = scorer.contributions(rows, 7)
        assert parts.score == pytest.approx(made.scores[user, 7] * scale[7], abs=1e-4)
        total = parts.baseline + parts.likes.sum() + parts.purchases.sum()
        assert parts.additive and total == pytest.approx(parts.score, abs=1e-4)
        assert parts.drew_on == made.drew_on[user]
        assert not parts.purchases[rows.purchases.indices >= 400].any()


def test_vectors_and_votes_give_the_scores():
    made = Made(2, 300)
    scorer = Scorer(made.model)
    vectors, votes = user_vectors(scorer, made.rows)
    links = scorer.purchase_terms.neighbours
    neighbours = np.zeros((300, 300))
    neighbours[links.row_of_entries(), links.indices] = links.values
    known = (made.bought[:, :300] > 0) & (made.model.history.weighting.pages > 0)
    scores = vectors @ item_vectors(scorer, 0, 300).T + votes[:, None] * known @ neighbours
    assert_close(scores[made.drew_on > 0], made.scores[made.drew_on > 0], 1e-5)


def one_row(*columns):
    return Block(np.array([0, len(columns)]), np.array(columns, np.int32))


@pytest.mark.parametrize(
    "call",
    [
        lambda scorer: scorer.top(Inputs.of(likes=one_row(3, -1)), 5),
        lambda scorer: scorer.top(Inputs.of(purchases=one_row(-1)), 5),
        lambda scorer: scorer.top(Inputs.of(likes=one_row(3)), 5, one_row(9, 2)),
        lambda scorer: scorer.top(Inputs.of(likes=one_row(3)), 5, Block.empty(2)),
        lambda scorer: scorer.top(Inputs.of(likes=one_row(3)._replace(indptr=np.array([0, 9]))), 5),
        lambda scorer: scorer.whole_scores(Inputs.of(purchases=one_row(3)), np.array([50])),
        lambda scorer: scorer.contributions(Inputs.of(likes=one_row(3)), -1),
    ],
)
def test_no_bad_index_reaches_a_kernel(call):
    with pytest.raises(IndexError):
        call(Scorer(Made(3, 50).model))


def test_a_model_whose_links_lead_nowhere_is_refused():
    model = Made(3, 50).model
    model.history.neighbours.indices[0] = 50
    with pytest.raises(IndexError, match="neighbours"):
        Scorer(model)
