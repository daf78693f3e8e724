"""Other libraries doing our jobs. Each runs in a process of its own, and prints one JSON object.

The clock starts once the peer's input is in memory, unless reading is the job.
"""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import bigloco

result: dict[str, float] = {}
PEERS: dict[str, Callable[..., None]] = {}


def peer(function):
    PEERS[function.__name__] = function
    return function


@contextmanager
def timed():
    start = time.perf_counter()
    yield
    result["seconds"] = time.perf_counter() - start


def matrix(store: str, relation: str):
    """A matrix with its columns shuffled, as a peer's own id coding would leave them."""
    import scipy.sparse

    stored = bigloco.open_store(store).to_scipy(relation)
    shuffle = np.random.default_rng(0).permutation(stored.shape[1]).astype(np.int32)
    shuffled = scipy.sparse.csr_matrix(
        (stored.data, shuffle[stored.indices], stored.indptr), stored.shape
    )
    shuffled.sort_indices()
    return shuffled


def ridge(projected, purchases):
    gram = projected.T @ projected + np.eye(projected.shape[1])
    return np.linalg.solve(gram, (purchases.T @ projected).T)


@peer
def sklearn(store: str, rank: str) -> None:
    from sklearn.decomposition import TruncatedSVD

    likes, purchases = matrix(store, "likes"), matrix(store, "purchases")
    with timed():
        svd = TruncatedSVD(int(rank), random_state=0)
        ridge(svd.fit_transform(likes), purchases)
    result["energy"] = float(np.sum(svd.singular_values_.astype(np.float64) ** 2))


@peer
def dask(store: str, rank: str) -> None:
    import dask.array as da
    import psutil

    # Fail with an error, rather than drive the machine out of memory.
    resource.setrlimit(resource.RLIMIT_DATA, (int(0.85 * psutil.virtual_memory().available),) * 2)

    likes = matrix(store, "likes")
    blocks = da.from_array(likes, chunks=(-(-likes.shape[0] // 8), -1), asarray=False)
    with timed():
        _, values, _ = da.linalg.svd_compressed(
            blocks, int(rank), iterator="QR", n_power_iter=5, seed=0
        )
        result["energy"] = float(np.sum(values.compute().astype(np.float64) ** 2))


@peer
def mkl(store: str, rank: str) -> None:
    """Five shifted passes on the short side with MKL's sparse products, then the ridge solve."""
    for library in Path(sys.prefix).glob("lib/libmkl_rt.so*"):
        os.environ.setdefault("MKL_RT", str(library))
    from sparse_dot_mkl import dot_product_mkl as dot

    likes = matrix(store, "likes")
    purchases = matrix(store, "purchases")
    kept = int(rank)
    with timed():
        flipped = likes.T.tocsr()
        wide = likes.shape[1] > likes.shape[0]
        tall, short = (flipped, likes) if wide else (likes, flipped)
        panel = np.random.default_rng(0).standard_normal((tall.shape[1], kept + 28), np.float32)
        shift = 0.0
        for step in range(5):
            image = dot(short, dot(tall, panel))
            if step < 4:
                moved = (image - np.float32(shift) * panel).astype(np.float64)
                squares, vectors = np.linalg.eigh(moved.T @ moved)
                lengths = np.sqrt(np.maximum(squares, squares[-1] * 1e-14))
                panel = (moved @ (vectors / lengths)).astype(np.float32)
                shift = (lengths[0] + shift) / 2 if step else 0.0
        values, vectors = np.linalg.eigh((panel.T @ image).astype(np.float64))
        basis = panel @ vectors[:, -kept:].astype(np.float32)
        ridge(
            basis * np.sqrt(values[-kept:]).astype(np.float32) if wide else dot(likes, basis),
            purchases,
        )
    result["energy"] = float(values[-kept:].sum())


def _to_csr(users, pages) -> None:
    import scipy.sparse

    result["likes"] = scipy.sparse.csr_matrix((np.ones(len(users), np.float32), (users, pages))).nnz


@peer
def pandas(path: str) -> None:
    import pandas as pd

    with timed():
        table = pd.read_parquet(path) if path.endswith("parquet") else pd.read_csv(path, dtype=str)
        _to_csr(pd.factorize(table["user"])[0], pd.factorize(table["page"])[0])


@peer
def polars(path: str) -> None:
    import polars as pl

    def codes(name: str):
        kind = pl.Categorical(pl.Categories.random())
        return pl.col(name).cast(pl.String).cast(kind).to_physical()

    with timed():
        table = (
            pl.scan_parquet(path)
            if path.endswith("parquet")
            else pl.scan_csv(path, infer_schema=False)
        )
        coded = table.select(codes("user"), codes("page")).collect()
        _to_csr(coded["user"].to_numpy(), coded["page"].to_numpy())


@peer
def lightfm(store: str, new_likes: str, out: str) -> None:
    """WARP on users' likes as features. Writes its top 100 for new users."""
    import pandas as pd
    import scipy.sparse
    from lightfm import LightFM
    from sklearn.preprocessing import normalize

    opened = bigloco.open_store(store)
    likes, purchases = (opened.to_scipy(one) for one in ("likes", "purchases"))
    model = LightFM(64, loss="warp", random_state=0)
    with timed():
        features = normalize(scipy.sparse.csr_matrix(likes))
        model.fit(
            scipy.sparse.coo_matrix(purchases), features, epochs=12, num_threads=os.cpu_count()
        )
    new = pd.read_parquet(new_likes)
    pages = pd.Index(np.array(opened.ids("pages"), int)).get_indexer(new["page"])
    rows, users = pd.factorize(new["user"])
    known = pages >= 0
    entries = (np.ones(known.sum(), np.float32), (rows[known], pages[known]))
    vectors = normalize(scipy.sparse.csr_matrix(entries, (len(users), likes.shape[1])))
    vectors, tops = vectors @ model.user_embeddings, []
    for some in np.array_split(vectors, len(vectors) // 500 + 1):
        scores = some @ model.item_embeddings.T + model.item_biases
        top = np.argpartition(-scores, 99)[:, :100]
        tops.append(np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1))
    items = np.array(opened.ids("items"))[np.vstack(tops).ravel()]
    ranks = np.tile(np.arange(1, 101), len(users))
    pd.DataFrame({"user": np.repeat(users, 100), "rank": ranks, "item": items}).to_parquet(out)


@peer
def implicit_top(export: str, top: str) -> None:
    """Top-N from the factors that `bigloco export` wrote."""
    import pyarrow.parquet as pq
    from implicit.cpu.topk import topk

    def vectors(name: str):
        column = pq.read_table(f"{export}/{name}.parquet")["vector"].combine_chunks()
        return column.flatten().to_numpy().reshape(len(column), -1).copy()

    items, users = vectors("items"), vectors("users")
    with timed():
        topk(items, users, int(top))


@peer
def implicit_fit(store: str, method: str, rank: str) -> None:
    import implicit

    purchases = matrix(store, "purchases")
    makers = {
        "bpr": lambda: implicit.bpr.BayesianPersonalizedRanking(int(rank), iterations=30),
        "knn": lambda: implicit.nearest_neighbours.CosineRecommender(int(rank)),
    }
    with timed():
        makers[method]().fit(purchases, show_progress=False)


@peer
def sklearn_svd(store: str, rank: str) -> None:
    from sklearn.decomposition import TruncatedSVD

    purchases = matrix(store, "purchases")
    with timed():
        TruncatedSVD(int(rank), random_state=0).fit_transform(purchases)


@peer
def surprise(train: str, test: str, rank: str, epochs: str) -> None:
    import pandas as pd
    import surprise as library

    known, held_out = pd.read_parquet(train), pd.read_parquet(test)
    scale = library.Reader(rating_scale=(known["rating"].min(), known["rating"].max()))
    training = library.Dataset.load_from_df(known, scale).build_full_trainset()
    with timed():
        model = library.SVD(int(rank), int(epochs), random_state=0).fit(training)
    predictions = model.test(held_out.itertuples(index=False, name=None))
    result["rmse"] = library.accuracy.rmse(predictions, verbose=False)


if __name__ == "__main__":
    PEERS[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(result))
