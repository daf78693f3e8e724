#!/usr/bin/env python
"""Tables 3 to 6 of Sedhain et al. (AAAI 2017), with the published figures beside ours.

DATA_DIR holds any of the sets in benchmarks/public.py. For Table 3, put Tang and Liu's full
Flickr set at DATA_DIR/flickr/flickr.mat, with the matrices `network` and `group`.
"""

import csv
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import scipy.stats

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import bigloco
from benchmarks.public import choice_of_sets, ingest_present
from benchmarks.tables import table

METHODS = ("bpr-linmap", "cmf", "cbf-knn", "cos-cos", "loco")
TABLE_6 = ("20 h 30 min", "2 h 2 min", "5 min 10 s", "2 s", "5 min 3 s")
MAP = "map@100"


def friedman_holm(scores: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """For sets × methods: mean ranks, the Iman-Davenport p-value, and Holm's adjusted p-value of
    each other method against the last (Demšar, 2006)."""
    sets, methods = scores.shape
    ranks = scipy.stats.rankdata(-scores, axis=1).mean(axis=0)
    chi2 = (
        12 * sets / (methods * (methods + 1)) * (ranks @ ranks - methods * (methods + 1) ** 2 / 4)
    )
    statistic = (sets - 1) * chi2 / max(sets * (methods - 1) - chi2, 1e-12)
    overall = scipy.stats.f.sf(statistic, methods - 1, (methods - 1) * (sets - 1))
    raw = 2 * scipy.stats.norm.sf(
        np.abs(ranks[:-1] - ranks[-1]) / np.sqrt(methods * (methods + 1) / (6 * sets))
    )
    order, adjusted = np.argsort(raw), np.empty(methods - 1)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(methods - 1, 0, -1)).clip(max=1)
    return ranks, float(overall), adjusted


def comparison(name: str, results: dict) -> str:
    with Path(__file__).with_name("published.csv").open() as file:
        published = {
            row["metric"]: row
            for row in csv.DictReader(file)
            if row["set"] == name.partition("+")[0]
        }

    def cell(metric: str, method: str) -> str:
        ours, theirs = results[method]["metrics"][metric], published.get(metric)
        return f"{ours['mean']:.4f} ±{ours['ci95']:.4f}" + (
            f" ({theirs[method]} ±{theirs[f'{method} ci95']})" if theirs else ""
        )

    return table(
        ["Ours (published)", *METHODS],
        [[metric, *(cell(metric, m) for m in METHODS)] for metric in published or [MAP]],
    )


@click.command(help=__doc__)
@choice_of_sets
@click.option("--folds", type=click.IntRange(2), default=10, show_default=True)
@click.option("--weighting", default="balanced", show_default=True)
def main(data_dir: Path, folds: int, names: tuple[str, ...], weighting: str) -> None:
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, store in ingest_present(data_dir, names, Path(folder)).items():
            results[name] = bigloco.evaluate(store, METHODS, folds=folds, weighting=weighting)[
                "methods"
            ]
            click.echo(f"\n## {name}\n\n{comparison(name, results[name])}")
    if not results:
        raise click.ClickException(f"{data_dir} holds none of the sets. See --help.")

    times = [
        [name, *(f"{found[m]['tuning_seconds'] + found[m]['fit_seconds']:.1f} s" for m in METHODS)]
        for name, found in results.items()
    ]
    click.echo(
        "\n## Time to tune and fit one fold\n\n"
        + table(["Set", *METHODS], [*times, ["Ebook (published)", *TABLE_6]])
    )
    # The tests assume independent sets, so Last.fm counts once.
    scores = np.array(
        [
            [found[m]["metrics"][MAP]["mean"] for m in METHODS]
            for name, found in results.items()
            if "+" not in name
        ]
    )
    if len(scores) > 1:
        ranks, overall, adjusted = friedman_holm(scores)
        click.echo(
            f"\n## Across {len(scores)} sets\n\nFriedman test (Iman-Davenport): p = {overall:.2g}\n"
        )
        lines = [
            ["Mean rank", *(f"{rank:.2f}" for rank in ranks)],
            ["Holm p against loco", *(f"{p:.2g}" for p in adjusted), ""],
        ]
        click.echo(table(["", *METHODS], lines))


if __name__ == "__main__":
    main()
