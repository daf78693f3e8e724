"""Accuracy on public sets beside the paper's recipe, LightFM and Surprise, on the same folds."""

import tempfile
from itertools import islice, product
from pathlib import Path

import click
import numpy as np
import scipy.sparse

import bigloco
from benchmarks import shapes
from benchmarks.public import choice_of_sets, ingest_present
from benchmarks.tables import table
from bigloco.evaluation import splits
from bigloco.kernels.block import Block
from bigloco.runtime.executor import open_runtime
from bigloco.scoring.metrics import average_precision, hits
from bigloco.training.data import Training

PAPER = {
    "weighting": "paper",
    "rank": (5, 10, 50, 100, 500, 1000),
    "penalty": tuple(10.0 ** np.arange(-3, 4)),
}
OURS = {
    "popularity": {"method": "popularity"},
    "paper's LoCo": PAPER,
    "plain fit": {},
    "loco-kernel": {"method": "loco-kernel"},
    "friend votes": {"friend_votes": True},
}


def lightfm(likes, purchases, train: np.ndarray, test: np.ndarray) -> float:
    """WARP, with its size, penalty and epochs chosen on a fifth of the training users."""
    from lightfm import LightFM
    from sklearn.preprocessing import normalize

    features = normalize(scipy.sparse.csr_matrix(likes))

    def curve(
        fit_on: np.ndarray, judged: np.ndarray, size: int, alpha: float, steps: int
    ) -> list[float]:
        seen = np.flatnonzero(features[fit_on].getnnz(axis=0))
        model = LightFM(size, loss="warp", user_alpha=alpha, item_alpha=alpha, random_state=0)
        scores = []
        truth, new = purchases[judged], features[judged][:, seen]
        for _ in range(steps):
            model.fit_partial(
                scipy.sparse.coo_matrix(purchases[fit_on]),
                features[fit_on][:, seen],
                epochs=4,
                num_threads=2,
            )
            predicted = new @ model.user_embeddings @ model.item_embeddings.T + model.item_biases
            predicted[new.getnnz(axis=1) == 0] = purchases[fit_on].sum(axis=0)
            found = hits(np.argsort(-predicted)[:, :100], Block(truth.indptr, truth.indices))
            scores.append(average_precision(found, np.diff(truth.indptr)).mean())
        return scores

    held, rest = np.split(np.random.default_rng(0).permutation(train), [len(train) // 5])
    grid = list(product((32, 128), (0.0, 1e-4)))
    curves = np.array([curve(rest, held, *settings, 5) for settings in grid])
    best, step = np.unravel_index(curves.argmax(), curves.shape)
    return curve(train, test, *grid[best], step + 1)[-1]


def cold_start(stores: dict[str, Path], folds: int, peer_folds: int) -> str:
    lines = []
    for name, path in stores.items():
        store, cells = bigloco.open_store(path), {}
        for label, options in OURS.items():
            if label != "friend votes" or "friends" in store.facts.sources:
                result = bigloco.evaluate(path, run_folds=folds, **{"method": "loco", **options})
                cells[label] = next(iter(result["methods"].values()))["metrics"]["map@100"]
        with open_runtime() as runtime:
            matrices = store.to_scipy("likes"), store.to_scipy("purchases")
            made = islice(splits.by_users(Training(store, runtime), 10), peer_folds)
            theirs = [
                lightfm(*matrices, np.flatnonzero(fold.training.warm), fold.held_out.users.read())
                for fold in made
            ]
        shown = [f"{cells[label]['mean']:.4f}" if label in cells else "" for label in OURS]
        ratio = cells["plain fit"]["mean"] / cells["paper's LoCo"]["mean"]
        beside = (
            f"{np.mean(theirs):.4f} / {np.mean(cells['plain fit']['folds'][:peer_folds]):.4f}"
            if theirs
            else ""
        )
        lines.append([name, *shown, f"{ratio:.3f}", beside])
        click.echo(lines[-1], err=True)
    return table(
        ["Set", *OURS, "plain ÷ paper's", f"LightFM / plain fit, {peer_folds} folds"], lines
    )


def rated(stores: dict[str, Path]) -> str:
    import pandas as pd
    import surprise

    def frame(matrix) -> pd.DataFrame:
        block = matrix.load()
        return pd.DataFrame(
            {
                "user": block.row_of_entries(),
                "item": block.indices,
                "rating": block.values.astype(float),
            }
        )

    lines = []
    for name, path in stores.items():
        ours, theirs = bigloco.evaluate(path, "lfm", split="ratings", folds=5)["methods"]["lfm"], []
        with open_runtime() as runtime:
            for fold in splits.by_pairs(Training(bigloco.open_store(path), runtime), 5):
                known = frame(fold.training.relation("ratings").by_user)
                test = frame(fold.ratings)
                scale = surprise.Reader(rating_scale=(known["rating"].min(), known["rating"].max()))
                model = surprise.SVD(random_state=0).fit(
                    surprise.Dataset.load_from_df(known, scale).build_full_trainset()
                )
                theirs.append(
                    surprise.accuracy.rmse(
                        model.test(test.itertuples(index=False, name=None)), verbose=False
                    )
                )
        lines.append([name, f"{ours['metrics']['rmse']['mean']:.4f}", f"{np.mean(theirs):.4f}"])
    return table(["RMSE, five folds", "lfm", "Surprise's SVD"], lines)


@click.command(help=__doc__)
@choice_of_sets
@click.option("--folds", default=10, help="How many of the ten folds to run.")
@click.option("--peer-folds", default=2, help="How many of them LightFM runs.")
def main(data_dir: Path, names: tuple[str, ...], folds: int, peer_folds: int) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        stores = ingest_present(data_dir, names, folder)
        click.echo(cold_start(stores, folds, peer_folds))
        if "filmtrust" in stores:
            bigloco.ingest(folder / "synthetic.zarr", ratings=shapes.ratings(300_000, seed=7))
            click.echo(
                "\n"
                + rated({"filmtrust": stores["filmtrust"], "synthetic": folder / "synthetic.zarr"})
            )


if __name__ == "__main__":
    main()
