"""Synthetic data with a planted answer, and plain dense references."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse

import bigloco

ROOT = Path(__file__).parent.parent


def planted(users, pages, items, seed=0, topics=4):
    """Dense likes and purchases in which each user mostly keeps to one topic."""
    rng = np.random.default_rng(seed)
    topic = np.arange(users) % topics

    def side(columns, strong, weak):
        chance = np.where(topic[:, None] == np.arange(columns) % topics, strong, weak)
        drawn = rng.random((users, columns)) < chance / (1 + 4 * np.arange(columns) / columns)
        drawn[np.arange(users), topic % columns] = True
        drawn[np.arange(columns) % users, np.arange(columns)] = True
        return drawn.astype(float)

    return side(pages, 0.6, 0.03), side(items, 0.6, 0.02)


@dataclass
class Shop:
    store: Path
    likes: np.ndarray
    purchases: np.ndarray
    new_likes: np.ndarray

    @staticmethod
    def build(folder, users, pages, items, seed=0):
        likes, purchases = planted(users, pages, items, seed)
        bigloco.ingest(folder / "data.zarr", likes, purchases)
        return Shop(folder / "data.zarr", likes, purchases, planted(24, pages, items, seed + 1)[0])


def scores(model, likes=None, **options):
    """A dense matrix of every score, for data whose ids are row and column numbers."""
    return as_matrix(bigloco.recommend(model, likes, top=10**6, **options)["recommendations"])


def as_matrix(table):
    users, items = (np.array(table[name].to_pylist(), int) for name in ("user", "item"))
    out = np.full((users.max() + 1, items.max() + 1), np.nan)
    out[users, items] = table["score"].to_numpy()
    return out


def assert_close(found, expected, share=1e-3):
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.nanmax(np.abs(expected)))


def unit(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def weighted(likes, purchases, new_likes, weighting):
    if weighting == "balanced":
        pages = (1 + (likes != 0).sum(axis=0)) ** -0.35 * likes.any(axis=0)
        likes, new_likes = unit(likes * pages), unit(new_likes * pages)
    return likes, purchases if weighting == "none" else unit(purchases), new_likes


def ridge(likes, purchases, penalty):
    return np.linalg.solve(likes.T @ likes + penalty * np.eye(likes.shape[1]), likes.T @ purchases)


def pooled_ridge(features, purchases, penalty, pooling, intercept):
    """Weights and biases, by shrinking each singular direction of the whitened solution."""
    centre = features.mean(axis=0) * intercept
    centred = features - centre
    buyers = (purchases != 0).sum(0)
    means = purchases.mean(axis=0)
    whiten = np.linalg.inv(np.linalg.cholesky(centred.T @ centred + penalty * np.eye(len(centre))))
    whitened, weights = whiten @ centred.T @ purchases, (1 + buyers) ** -0.25
    noise = (means**2 * (len(features) / buyers - 1)) @ weights**2
    directions, strengths, _ = np.linalg.svd(whitened * weights, full_matrices=False)
    kept = strengths**2 / (strengths**2 + pooling * noise)
    solution = whiten.T @ (directions * kept) @ directions.T @ whitened
    return solution, (means - centre @ solution) * intercept


def basis(likes, rank):
    return np.linalg.svd(likes, full_matrices=False)[2][:rank].T


def table_of(matrix, thing, first_user=0):
    users, things = np.nonzero(matrix)
    return pa.table({"user": users + first_user, thing: things})


def pairs(store, relation="likes"):
    """{(user id, id): value} for one of a store's matrices."""
    opened = bigloco.open_store(store)
    users = opened.ids("users")
    things = opened.ids("pages" if relation == "likes" else "items")
    entries = scipy.sparse.coo_array(opened.to_scipy(relation))
    return {(users[u], things[t]): v for u, t, v in zip(*entries.coords, entries.data, strict=True)}


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def command(*arguments):
    return [sys.executable, "-m", "bigloco", *map(str, arguments)]


def run(*arguments, ok=True, **options):
    """Run the real command line."""
    done = subprocess.run(command(*arguments), capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == ok, done.stderr
    return done


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)
