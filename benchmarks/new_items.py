"""mAP@100 among artists whom training saw nobody play, beside a content profile and LightFM.

On Last.fm, a user's likes are their friends, and an artist's features are the tags that training
users gave it. A fifth of the users are tested, on a fifth of the tagged artists. Each shows some or
all of their other artists. LightFM's size is chosen on another fifth of the users.
"""

import tempfile
import zlib
from pathlib import Path

import click
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.preprocessing import normalize

import bigloco
from benchmarks.history import Users, lists_of, map_of_lists, map_of_scores
from benchmarks.tables import table

SHOWN = {"3": 3, "10": 10, "all": 10**6}


def matrix(pairs: pd.DataFrame, rows: pd.Index, columns: pd.Index | None = None) -> sp.csr_matrix:
    columns = pd.Index(pairs.iloc[:, 1].unique()) if columns is None else columns
    places = np.array([rows.get_indexer(pairs.iloc[:, 0]), columns.get_indexer(pairs.iloc[:, 1])])
    places = np.unique(places[:, (places >= 0).all(axis=0)], axis=1)
    return sp.csr_matrix((np.ones(places.shape[1], "f4"), places), (len(rows), len(columns)))


def fifths_of(ids: pd.Index) -> np.ndarray:
    return np.array([zlib.crc32(str(one).encode()) % 5 for one in ids])


def at_most(users: Users, count: int, seed: int = 0) -> Users:
    """The same users, each with up to this many of their purchases."""
    shown, rng = users.bought.copy(), np.random.default_rng(seed)
    kept = [rng.permutation(length) < count for length in np.diff(shown.indptr)]
    shown.data = np.concatenate(kept).astype(np.float32)
    shown.eliminate_zeros()
    return Users(users.likes, shown)


def lightfm(train: Users, features: sp.csr_matrix, new: np.ndarray, size: int):
    """WARP on the bought items. Users are their likes and shown purchases; items are their tags."""
    from lightfm import LightFM

    def described(users: Users) -> sp.csr_matrix:
        return sp.hstack([normalize(users.likes), normalize(users.bought)], "csr")

    model = LightFM(size, loss="warp", user_alpha=1e-6, item_alpha=1e-6, random_state=0)
    old = np.flatnonzero(train.bought.getnnz(axis=0) * features.getnnz(axis=1))
    # Each tag also brings its share of the artist's fame, which unit rows alone would hide.
    tags = sp.csr_matrix(sp.diags(features.getnnz(axis=1) ** 0.25) @ normalize(features))
    for epoch in range(20):
        users = at_most(train, (3, 10, 25)[epoch % 3], epoch)
        rest = (train.bought - users.bought)[:, old].tocoo()
        model.fit_partial(rest, described(users), tags[old], num_threads=2)
    biases, vectors = model.get_item_representations(tags[new])
    return lambda users: described(users) @ model.user_embeddings @ vectors.T + biases


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    plays, friends, tags = (
        pd.read_csv(data / f"lastfm/user_{name}.dat", sep="\t")
        for name in ("artists", "friends", "taggedartists-timestamps")
    )
    people, artists = (pd.Index(plays[name].unique()) for name in ("userID", "artistID"))
    fifths, bought = fifths_of(people), matrix(plays, people, artists)
    features = matrix(tags[tags["userID"].isin(people[fifths > 0])].iloc[:, 1:], artists)
    is_new = (fifths_of(artists) == 0) & (features.getnnz(axis=1) > 0)
    new = np.flatnonzero(is_new)
    users = Users(matrix(friends, people), sp.csr_matrix(bought.multiply(~is_new)))
    users.bought.eliminate_zeros()
    has_truth = bought[:, new].getnnz(axis=1) > 0

    def judged(score, among: np.ndarray, count: int) -> float:
        truth = bought[among & has_truth][:, new]
        return map_of_scores(score(at_most(users[among & has_truth], count)), 0 * truth, truth)

    def content(shown: Users) -> np.ndarray:
        return (shown.bought @ features @ normalize(features[new]).T).toarray()

    trials = {size: lightfm(users[fifths > 1], features, new, size) for size in (32, 128)}
    size = max(trials, key=lambda size: judged(trials[size], fifths == 1, 10))
    train, tested, lines = users[fifths > 0], (fifths == 0) & has_truth, []
    peer = lightfm(train, features, new, size)
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "train.zarr"
        bigloco.ingest(store, train.likes, train.bought, item_features=features)
        model, truth = bigloco.fit(store)["model"], sp.csr_matrix(bought[tested].multiply(is_new))
        truth.eliminate_zeros()
        for label, count in SHOWN.items():
            lists = lists_of(model, at_most(users[tested], count), "items", allow=new)
            maps = [
                map_of_lists(lists, truth),
                *(judged(one, tested, count) for one in (content, peer)),
            ]
            lines.append([label, *(f"{one:.4f}" for one in maps), f"{maps[0] / maps[1]:.2f}"])
    headings = ["Purchases shown", "plain fit", "Content profile", "LightFM", "plain fit ÷ profile"]
    click.echo(table(headings, lines))


if __name__ == "__main__":
    main()
