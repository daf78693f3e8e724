"""Audiences, similar items, caps and variety: their speed, and what they achieve on real sets.

`python -m benchmarks.serving DATA_DIR` prints the second; the first is the suite `lists`.
"""

import tempfile
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse

import bigloco
from benchmarks.bench import Bench
from benchmarks.public import choice_of_sets, ingest_present

_VARIETIES = (0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 1)


def lists(bench: Bench) -> None:
    """Audiences, similar items, capped and varied lists, beside a plain top 10 for everyone."""
    store, model, out = bench.store("tall"), bench.path("lists.model"), bench.path("lists.parquet")
    bench.untimed("fit", store=store, model=model, rank=100, penalty=1)
    items = bigloco.open_store(store).ids("items")
    wanted, groups = bench.path("wanted.parquet"), bench.path("groups.parquet")
    pq.write_table(pa.table({"item": items[:: max(len(items) // 100, 1)][:100]}), wanted)
    pq.write_table(pa.table({"item": items, "group": np.arange(len(items)) % 20}), groups)
    everyone = {"model": model, "store": store, "users": "all", "out": out}
    bench.ours("top 10 for everyone", "recommend", **everyone)
    bench.ours("1,000 users for 100 items", "audience", **everyone, item_list=wanted)
    bench.ours("top 10, 2 a group", "recommend", **everyone, groups=groups, most_per_group=2)
    bench.ours("top 10, variety 0.5", "recommend", **everyone, variety=0.5)
    bench.ours("10 similar for every item", "similar", model=model, out=out)


def _numbers(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    return tuple(np.array(table[side].to_pylist(), int) for side in ("user", "item"))


def _judge(store: Path, folder: Path, seed: int) -> str:
    """Hide the purchases of three users in ten, fit on the rest, and look for the hidden ones."""
    opened = bigloco.open_store(store)
    likes, purchases = opened.to_scipy("likes"), opened.to_scipy("purchases")
    held_out = np.random.default_rng(seed).random(likes.shape[0]) < 0.3
    known = scipy.sparse.csr_array(purchases.multiply(~held_out[:, None]))
    known.eliminate_zeros()
    bigloco.ingest(train := folder / "train.zarr", likes, known, overwrite=True)
    model = bigloco.fit(train, folder / "model.zarr")["model"]
    counts, truth = np.diff(likes.indptr), purchases.toarray() > 0
    users = np.flatnonzero(held_out & (counts > 0) & truth.any(axis=1))

    items, top = np.flatnonzero(known.sum(axis=0) >= 10), len(users) // 20
    found = bigloco.audience(model, train, item_list=items, users=users, top=top)["audiences"]
    busiest = users[np.argsort(-counts[users], kind="stable")[:top]]
    gain = truth[_numbers(found)].sum() / truth[np.ix_(busiest, items)].sum()

    def precision_and_coverage(variety: float) -> tuple[float, int]:
        result = bigloco.recommend(model, store=train, users=users, variety=variety)
        rows, listed = _numbers(result["recommendations"])
        return truth[rows, listed].mean(), len(set(listed))

    popular = truth[np.ix_(users, np.argsort(-known.sum(axis=0))[:10])].mean()
    (plain, covered), *varied = map(precision_and_coverage, (0, *_VARIETIES))
    trades = [f"{n / covered:.1f}×, {(p - popular) / (plain - popular):.2f}" for p, n in varied]
    return " | ".join([f"{gain:.2f}×", f"{popular:.3f}", f"{plain:.3f}", str(covered), *trades])


@click.command()
@choice_of_sets
@click.option("--seed", default=1, help="Which users are held out.")
def main(data_dir: Path, names: tuple[str, ...], seed: int) -> None:
    """Buyers in audiences of 5% of new users, against the users with most likes; and for each
    variety, the coverage of the top-10 lists and the share that is left of their lift.
    """
    headings = ["set", "audience", "popular P@10", "P@10", "items", *map(str, _VARIETIES)]
    click.echo(f"| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    with tempfile.TemporaryDirectory() as folder:
        for name, store in ingest_present(data_dir, names, Path(folder)).items():
            click.echo(f"| {name} | {_judge(store, Path(folder), seed)} |")


if __name__ == "__main__":
    main()
