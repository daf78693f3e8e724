import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bigloco
from bigloco.cli.commands.evaluate import command
from bigloco.errors import InputError
from tests.support import planted

FIXED = {"rank": 4, "penalty": 1, "folds": 2}
MARKUP = '</li></svg><script>alert("{{ 1 }}")</script><img src=x>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.plots = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if ("class", "plot") in attributes:
            self.plots.append(dict(attributes)["aria-label"])

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_page_is_self_contained_and_users_text_stays_text(tmp_path):
    likes, purchases = planted(100, 30, 12)
    tables = [
        {
            "user": [f"={MARKUP}{user}" for user in np.nonzero(matrix)[0]],
            role: np.nonzero(matrix)[1],
        }
        for matrix, role in ((likes, "page"), (purchases, "item"))
    ]
    bigloco.ingest(tmp_path / "<b>&.zarr", *tables)
    names = {"id": range(30), "name": [f"{MARKUP} {n}" for n in range(30)]}
    result = bigloco.evaluate(
        tmp_path / "<b>&.zarr",
        lists={MARKUP: tables[1]},
        report=tmp_path / "report.html",
        per_user=tmp_path / "users.csv",
        item_names=names,
        page_names=names,
        **FIXED,
    )
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "img", "a", "iframe"} and len(page.plots) == 4
    assert {"<b>&.zarr", result["verdict"], MARKUP, f"{MARKUP} 11"} <= set(page.texts)
    assert not re.search(r"https?:|\bnan\b|\bNone\b", (tmp_path / "report.html").read_text())
    assert pd.read_csv(tmp_path / "users.csv")["user"].str.startswith("'=").all()


def test_examples_show_the_lists_that_were_judged(tall, tmp_path):
    out, report = tmp_path / "users.csv", tmp_path / "report.html"
    bigloco.evaluate(tall.store, report=report, per_user=out, examples=3, **FIXED)
    precision = pd.read_csv(out).set_index(["user", "method"])["precision@10"]
    sections = report.read_text().split("<details")[1:]
    assert len(sections) == 3
    for section in sections:
        user = int(re.search(r"<bdi>(\d+)</bdi>", section)[1])
        likes = re.findall(r'"chip">(\d+)<', section.partition("To be found")[0])
        assert likes and tall.likes[user, list(map(int, likes))].all()
        for method, entries in re.findall(r"<bdi>(\w+)</bdi></span><ol>(.*?)</ol>", section):
            hits = re.findall(r'"hit"><bdi>(\d+)', entries)
            assert tall.purchases[user, list(map(int, hits))].all()
            assert len(hits) == round(10 * precision[user, method])
    bigloco.evaluate(tall.store, "popularity", report=report, examples=0, **FIXED)
    assert "<details" not in report.read_text()


def test_the_variety_curve_is_what_the_option_gives(tall, tmp_path):
    options = {"method": "loco", "run_folds": 1, **FIXED}
    curve = bigloco.evaluate(tall.store, report=tmp_path / "r.html", **options)["variety_curve"]
    plain, varied = (curve["points"][n] for n in (0, -1))
    result = bigloco.evaluate(tall.store, variety=varied["variety"], **options)
    for name, value in varied["metrics"].items():
        assert result["methods"]["loco"]["metrics"][name]["mean"] == pytest.approx(value)
        assert result["baseline"]["metrics"][name]["mean"] == pytest.approx(curve["baseline"][name])
    assert varied["metrics"]["ndcg@10"] != plain["metrics"]["ndcg@10"]
    assert "nDCG@10 against coverage@10" in Page(tmp_path / "r.html").plots


def test_no_output_replaces_an_input(tall, tmp_path):
    for name in ("recs.html", "recs.csv"):
        (tmp_path / name).write_text("user,item\n1,1\n")
    for options in (
        {"report": tall.store / "report.html"},
        {"report": tmp_path / "recs.html", "lists": {"mine": tmp_path / "recs.html"}},
        {"per_user": tmp_path / "recs.csv", "lists": {"mine": tmp_path}},
        {
            "report": tmp_path / "r.html",
            "per_user": tmp_path / "recs.csv",
            "item_names": tmp_path / "*.csv",
        },
        {"per_user": tmp_path / "same.jsonl", "skip_bad_rows": tmp_path / "same.jsonl"},
    ):
        with pytest.raises(InputError, match="lies in the store|would replace"):
            bigloco.evaluate(tall.store, **options)
    assert {path.read_text() for path in tmp_path.iterdir()} == {"user,item\n1,1\n"}


def test_the_command_prints_the_verdict_and_the_history(tall, tmp_path):
    arguments = ["--store", tall.store, "--split", "history", "--folds", 1, "--rank", 4]
    arguments = list(map(str, [*arguments, "--penalty", 1, "--report", tmp_path / "r.html"]))
    shown, printed = (CliRunner().invoke(command, arguments + more) for more in ([], ["--json"]))
    result = json.loads(printed.stdout)
    assert " ".join(shown.stdout.split()).startswith(result["verdict"])
    at_three = result["methods"]["loco"]["by_history"]["3"]
    assert re.search(rf"\n3 +{at_three['users']} .* {at_three['lift']['score']:.4f}", shown.stdout)
    assert "mAP@100 against known purchases" in Page(tmp_path / "r.html").plots
