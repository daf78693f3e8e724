import numpy as np

from bigloco import Source
from bigloco.ingestion.grouping import group_by_user
from bigloco.runtime.executor import open_runtime
from bigloco.tables.likes import open_likes, open_purchases
from bigloco.tables.reader import Reader


def test_tables_are_grouped_by_user_with_the_rules_of_a_store(small_tasks):
    rng = np.random.default_rng(0)
    users, things = (rng.integers(0, size, 400).astype(str).tolist() for size in (40, 9))
    values, sums = rng.choice([-1, 1, 2], 400).tolist(), {}
    for *pair, value in zip(users, things, values, strict=True):
        sums[tuple(pair)] = sums.get(tuple(pair), 0) + value
    likes = Source({"user": users, "page": things, "n": values}, columns="value=n")
    ratings = {"user": ["late", "late", "0"], "item": ["i", "i", "j"], "rating": [5, 0, 3]}
    reader = Reader()
    inputs = {
        "likes": open_likes(reader, pages=likes, may_add=True),
        "items": open_purchases(reader),
        "ratings": open_purchases(reader, ratings=ratings),
    }
    with open_runtime() as runtime:
        grouped = group_by_user(runtime, inputs)

        def pairs(name):
            block = grouped.matrices[name].load()
            rows = grouped.users.load().names(block.row_of_entries())
            columns = grouped.columns[name].load().names(block.indices)
            return dict(zip(zip(rows, columns, strict=True), block.values, strict=True))

        assert pairs("likes") == {pair: value for pair, value in sums.items() if value}
        assert pairs("ratings") == {("late", "i"): 0, ("0", "j"): 3}
        assert grouped.matrices["items"] is None and len(grouped.users) == 41
