"""Plain `fit` on sparse graphs of friends, beside another checkout, on the same folds.

The graphs are public ones, some with only a random share of their friendships kept.
"""

import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import scipy.sparse

import bigloco
from benchmarks.measure import measure
from benchmarks.public import ingest_present
from benchmarks.tables import table

#: Each set, and the share of its friendships to keep.
GRAPHS = (
    ("twitch-engb", 1), ("twitch-ptbr", 0.2), ("blogcatalog", 0.1), ("flickr-8k", 0.05),
    ("lastfm+friends", 1), ("filmtrust", 1),
)  # fmt: skip


def thinned(path: Path, share: float, folder: Path) -> tuple[Path, Path]:
    """Tables of a store's friendships alone, with both ways of each kept or dropped together."""
    store = bigloco.open_store(path)
    users, pages, items = (np.array(store.ids(kind)) for kind in ("users", "pages", "items"))
    likes, bought = (scipy.sparse.coo_array(store.to_scipy(one)) for one in ("likes", "purchases"))
    is_friend = store.stored_ids("pages").source.read() == store.facts.sources.index("friends")
    links = np.c_[users[likes.row], pages[likes.col]][is_friend[likes.col]]
    _, link = np.unique(np.sort(links), axis=0, return_inverse=True)
    links = links[np.random.default_rng(0).random(len(links))[link] < share]
    tables = {"user,friend": links, "user,item": np.c_[users[bought.row], items[bought.col]]}
    files = folder / "friends.csv", folder / "items.csv"
    for file, (header, rows) in zip(files, tables.items(), strict=True):
        np.savetxt(file, rows, "%s", ",", header=header, comments="")
    return files


@click.command(help=__doc__)
@click.argument("data_dir", type=Path)
@click.argument("released", type=Path)
@click.option("--folds", default=5, help="Each holds out this share of the users.")
@click.option("--run-folds", default=2)
def main(data_dir: Path, released: Path, folds: int, run_folds: int) -> None:
    lines = []
    for name, share in GRAPHS:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            friends, items = thinned(ingest_present(data_dir, [name], folder)[name], share, folder)
            program, store = [sys.executable, "-m", "bigloco"], f"--store={folder}/graph.zarr"
            measure(
                [*program, "ingest", store, f"--friends={friends}", f"--items={items}", "--json"],
                released,
            )
            judge = [
                *program,
                "evaluate",
                store,
                "--method=loco",
                f"--folds={folds}",
                f"--run-folds={run_folds}",
                "--json",
            ]
            results = [measure(judge, one).result["methods"]["loco"] for one in (released, None)]
        theirs, ours = (one["metrics"]["map@100"]["mean"] for one in results)
        chosen = ", ".join(f"{one['friends_of_friends']:g}" for one in results[1]["settings"])
        lines.append(
            [name, f"{share:.0%}", f"{theirs:.4f}", f"{ours:.4f}", f"{ours / theirs:.3f}", chosen]
        )
        click.echo(lines[-1], err=True)
    click.echo(table(["Set", "Friendships kept", "0.1.0", "Now", "Ratio", "Weight chosen"], lines))


if __name__ == "__main__":
    main()
