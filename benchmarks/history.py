"""mAP@100 at 1, 3 and 10 known purchases, beside LoCo on likes alone, EASE, ALS and LightFM.

A fifth of the users are tested. Each shows k purchases, and the rest are to be found. The peers'
settings are chosen for each k on another fifth, and they are then fitted on all training users.
"""

import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import scipy.sparse as sp

import bigloco
from benchmarks import public
from benchmarks.bench import Bench
from benchmarks.tables import table
from bigloco.kernels.block import Block
from bigloco.scoring.metrics import DEPTH, average_precision, hits

LENGTHS = (1, 3, 10)
SETS = {name: public.SETS[name] for name in ("lastfm", "filmtrust", "twitch-ptbr", "twitch-engb")}
SETS["lastfm-friends"] = {"friends": "lastfm/user_friends.dat", "items": SETS["lastfm"]["items"]}


def purchases(bench: Bench) -> None:
    """Lists for two million users with their purchases and without; one user."""
    store, out = bench.store("tall"), bench.path("recs.parquet")
    model = bench.untimed("fit", store=store, model=bench.path("life.model"))["model"]
    tables = bench.tables("tall")
    for job, names in (("likes alone", ["pages"]), ("likes and purchases", ["pages", "items"])):
        options = {name: tables[name] for name in names}
        bench.ours(f"{job}, from files", "recommend", model=model, out=out, **options)
    settings = bench.untimed("info", path=model)["settings"]
    del settings["purchase_weights"]
    without = {**settings, "purchase_rank": 0, "model": bench.path("likes.model")}
    likes_model = bench.untimed("fit", store=store, **without)["model"]
    for job, path in (("likes alone", likes_model), ("likes and purchases", model)):
        bench.ours(
            f"{job}, from the store", "recommend", model=path, store=store, users="all", out=out
        )
    times = _one_user_times(model, store)
    row = bench.record("one user with purchases", "bigloco, Python", float(np.median(times)))
    bench.note(row, f"99th percentile {np.quantile(times, 0.99) * 1e3:.2f} ms")


def _one_user_times(model: str, store: Path) -> list[float]:
    loaded, opened, times = bigloco.load_model(model), bigloco.open_store(store), []
    count = min(opened.facts.users, 1000)
    likes, bought = (opened.relation(one).by_user.load(0, count) for one in ("likes", "purchases"))
    for user in range(count):
        pages = loaded.inputs.names(likes.slice(user, user + 1).indices)
        items = loaded.items.names(bought.slice(user, user + 1).indices)
        start = time.perf_counter()
        loaded.recommend(pages, items=items)
        times.append(time.perf_counter() - start)
    return times


@dataclass(frozen=True)
class Users:
    likes: sp.csr_matrix
    bought: sp.csr_matrix

    def __getitem__(self, rows: np.ndarray) -> "Users":
        return Users(self.likes[rows], self.bought[rows])

    def showing(self, length: int, seed: int = 0) -> tuple["Users", sp.csr_matrix]:
        """Those who have more purchases than this, with only so many; and the rest of them."""
        able, rng = (
            self[np.diff(self.bought.indptr) > length],
            np.random.default_rng([length, seed]),
        )
        shown = able.bought.copy()
        shown.data = np.concatenate(
            [rng.permutation(count) < length for count in np.diff(shown.indptr)]
        ).astype(np.float32)
        hidden = able.bought - shown
        shown.eliminate_zeros()
        return Users(able.likes, shown), hidden


def map_of_lists(lists: np.ndarray, truth: sp.csr_matrix) -> float:
    found = hits(lists, Block(truth.indptr, truth.indices))
    return float(average_precision(found, np.diff(truth.indptr)).mean())


def map_of_scores(scores: np.ndarray, shown: sp.csr_matrix, truth: sp.csr_matrix) -> float:
    scores[shown.nonzero()] = -np.inf
    best = np.argpartition(-scores, min(DEPTH, scores.shape[1] - 1), axis=1)[:, :DEPTH]
    order = np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1)
    return map_of_lists(np.take_along_axis(best, order, axis=1), truth)


def lists_of(model: Path, users: Users, given: str, **options) -> np.ndarray:
    """Our lists, with the purchases `given` as "items" or as "exclude"."""
    count = users.likes.shape[0]
    # An unknown page gives a row, and so a list, to a user without likes.
    likes = sp.hstack([users.likes, np.ones((count, 1))], "csr")
    found = bigloco.recommend(model, likes, top=DEPTH, **{given: users.bought}, **options)
    rows, ranks, items = (
        np.array(found["recommendations"][name].to_pylist(), int)
        for name in ("user", "rank", "item")
    )
    lists = np.full((count, DEPTH), -1)
    lists[rows, ranks - 1] = items
    return lists


def ease(train: Users) -> dict[str, Callable[[Users], np.ndarray]]:
    """Steck's B = I − P · diag(1 / diag P) for P = (RᵀR + λI)⁻¹, exactly, from R's whole SVD."""
    bought = train.bought.astype(np.float64)
    is_wide = bought.shape[0] < bought.shape[1]
    values, vectors = np.linalg.eigh(
        (bought @ bought.T if is_wide else bought.T @ bought).toarray()
    )
    values, vectors = values[values > 1e-6], vectors[:, values > 1e-6]
    vectors = (bought.T @ (vectors / np.sqrt(values)) if is_wide else vectors).astype(np.float32)

    def with_penalty(penalty: float) -> Callable[[Users], np.ndarray]:
        kept = (values / (values + penalty)).astype(np.float32)
        return lambda users: (users.bought @ vectors * kept) @ vectors.T / (1 - vectors**2 @ kept)

    return {f"{n:g}": with_penalty(n) for n in (3, 10, 30, 100, 300, 1e3, 3e3, 1e4, 1e5)}


def als(train: Users) -> dict[str, Callable[[Users], np.ndarray]]:
    """implicit's ALS. A new user's factors are solved from the purchases that they show."""
    from implicit.als import AlternatingLeastSquares

    def fitted(size: int, penalty: float, alpha: float) -> Callable[[Users], np.ndarray]:
        model = AlternatingLeastSquares(size, penalty, alpha, iterations=10, random_state=0)
        model.fit(train.bought, show_progress=False)
        return lambda users: (
            model.recalculate_user(np.arange(users.bought.shape[0]), users.bought)
            @ model.item_factors.T
        )

    grid = [(size, *pair) for size in (16, 64) for pair in ((1, 1), (10, 1), (10, 10), (100, 10))]
    return {str(one): fitted(*one) for one in grid}


def lightfm(train: Users) -> dict[str, Callable[[Users], np.ndarray]]:
    """WARP. A user's features are their likes and, in training, a few purchases that they show."""
    from lightfm import LightFM
    from sklearn.preprocessing import normalize

    def features(users: Users) -> sp.csr_matrix:
        return sp.hstack([normalize(users.likes), normalize(users.bought)], "csr")

    def fitted(size: int) -> Callable[[Users], np.ndarray]:
        model = LightFM(size, loss="warp", user_alpha=1e-5, item_alpha=1e-5, random_state=0)
        for epoch in range(12):
            users, rest = train.showing(LENGTHS[epoch % len(LENGTHS)], seed=epoch)
            model.fit_partial(rest.tocoo(), features(users), num_threads=2)
        return lambda users: (
            features(users) @ model.user_embeddings @ model.item_embeddings.T + model.item_biases
        )

    return {str(size): fitted(size) for size in (32, 128)}


PEERS = {"EASE": ease, "ALS": als, "LightFM": lightfm}


def peer_maps(peer: Callable, train: Users, is_held: np.ndarray, test: Users) -> list[float]:
    trials, final, maps = peer(train[~is_held]), peer(train), []
    for length in LENGTHS:
        held, truth = train[is_held].showing(length)
        best = max(trials, key=lambda name: map_of_scores(trials[name](held), held.bought, truth))
        users, truth = test.showing(length)
        maps.append(map_of_scores(final[best](users), users.bought, truth))
    return maps


def load(data: Path, name: str, folder: Path) -> tuple[Users, np.ndarray]:
    """The users who bought something, and which fifth each is in, by their id."""
    tables = {option: data / path for option, path in SETS[name].items()}
    bigloco.ingest(folder / name, **tables, mutual_friends=name.startswith("twitch"))
    store = bigloco.open_store(folder / name)
    users = Users(
        *(
            sp.csr_matrix(store.to_scipy(one) != 0, dtype=np.float32)
            for one in ("likes", "purchases")
        )
    )
    fifths = np.array([zlib.crc32(user.encode()) % 5 for user in store.ids("users")])
    warm = np.diff(users.bought.indptr) > 0
    return users[warm], fifths[warm]


def our_maps(train: Users, test: Users, folder: Path) -> dict[str, list[float]]:
    store, model = folder / "train.zarr", folder / "train.model.zarr"
    bigloco.ingest(store, train.likes, train.bought, overwrite=True)
    bigloco.fit(store, model)
    cases = [test.showing(length) for length in LENGTHS]
    return {
        label: [map_of_lists(lists_of(model, users, given), truth) for users, truth in cases]
        for label, given in (("plain fit", "items"), ("likes alone", "exclude"))
    }


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--set", "names", type=click.Choice(list(SETS)), multiple=True)
@click.option("--peers", default=",".join(PEERS), show_default=True, help="EASE is always run.")
@click.option(
    "--develop", is_flag=True, help="Leave the test users out, and test on another fifth."
)
def main(data: Path, names: tuple[str, ...], peers: str, develop: bool) -> None:
    lines, ratios = [], []
    chosen = [name for name in PEERS if name == "EASE" or name in peers.split(",")]
    for name in names or SETS:
        with tempfile.TemporaryDirectory() as temporary:
            users, fifths = load(data, name, Path(temporary))
            train, test = users[fifths > develop], users[fifths == develop]
            maps = our_maps(train, test, Path(temporary))
        for peer in chosen:
            maps[peer] = peer_maps(PEERS[peer], train, fifths[fifths > develop] == 4, test)
        for at, length in enumerate(LENGTHS):
            ratios.append(maps["plain fit"][at] / max(maps["likes alone"][at], maps["EASE"][at]))
            cells = [f"{one[at]:.4f}" for one in maps.values()]
            lines.append([name, str(length), *cells, f"{ratios[-1]:.3f}"])
            click.echo(lines[-1], err=True)
    click.echo(table(["Set", "k", *maps, "plain fit ÷ the better of likes alone and EASE"], lines))
    click.echo(f"\nThe ratio averages {np.mean(ratios):.3f}, and its least is {min(ratios):.3f}.")


if __name__ == "__main__":
    main()
