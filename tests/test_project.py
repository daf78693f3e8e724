"""The docs' examples, the scripts, the benchmarks at toy size, and the direction of imports."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.stats

import bigloco
from scripts.command_reference import reference
from scripts.reproduce_paper import friedman_holm
from tests.runtime.servers import free_port
from tests.support import ROOT, planted

#: Each imports only from those after it.
LAYERS = [
    "cli", "estimator", "jobs", "evaluation", "serving", "methods", "training", "scoring", "model",
    "linalg", "ingestion", "tables", "store", "runtime", "kernels", "configs", "errors",
]  # fmt: skip


def examples(page, language):
    return "\n".join(
        re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    )


def succeed(*command, **options):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, env=os.environ | {"PATH": path}, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_guide_runs(public, tmp_path):
    (tmp_path / "lastfm").symlink_to(public / "lastfm")
    script = examples("guide.md", "sh").replace("8786", str(free_port()))
    shown = succeed(
        "bash", "-ec", "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n" + script, cwd=tmp_path
    )
    assert "Updated for" in shown and (tmp_path / "vectors/items.parquet").exists()


def test_python_examples_run(tmp_path):
    assert "loco" in succeed(sys.executable, "-c", examples("python.md", "python"), cwd=tmp_path)


def test_command_reference_is_current():
    assert (ROOT / "docs/commands.md").read_text() == reference() + "\n"


def test_docs_link_to_files_that_exist():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


def test_imports_point_one_way():
    for file in (ROOT / "bigloco").rglob("*.py"):
        layer = file.relative_to(ROOT / "bigloco").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())) if layer in LAYERS else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bigloco."):
                assert LAYERS.index(node.module.split(".")[1]) >= LAYERS.index(layer), file
    assert all(getattr(bigloco, name).__doc__ for name in bigloco.__all__)


def test_benchmarks_run_at_toy_size(tmp_path):
    options = ("--scale", "0.002", "--repeats", "1", "--peers", "sklearn,dask,pandas,polars")
    suites = ("fit", "ingest", "scoring", "update", "ratings")
    succeed(
        sys.executable,
        "-m",
        "benchmarks",
        *suites,
        *options,
        "--data",
        tmp_path,
        "--plot",
        tmp_path / "plot.png",
        cwd=ROOT,
    )
    rows = json.loads((tmp_path / "results.json").read_text())["fit"]
    energies = [float(row["note"].split()[3]) for row in rows if row["who"] == "sklearn"]
    assert len(energies) == 3 and min(energies) >= 0.999


def test_paper_script_takes_the_full_flickr_set(tmp_path):
    (tmp_path / "flickr").mkdir()
    scipy.io.savemat(
        tmp_path / "flickr/flickr.mat",
        dict(zip(("network", "group"), planted(40, 12, 8), strict=True)),
    )
    shown = succeed(sys.executable, ROOT / "scripts/reproduce_paper.py", tmp_path, "--folds", "2")
    assert "(0.3453 ±0.0040)" in shown and "Ebook (published)" in shown


def test_friedman_and_holm():
    scores = np.random.default_rng(0).normal(size=(12, 4)) + np.array([0, 0.3, 0.6, 2])
    ranks, overall, adjusted = friedman_holm(scores)
    chi2 = scipy.stats.friedmanchisquare(*scores.T).statistic
    assert overall == pytest.approx(scipy.stats.f.sf(11 * chi2 / (36 - chi2), 3, 33))
    raw = 2 * scipy.stats.norm.sf((ranks[:-1] - ranks[-1]) / np.sqrt(20 / 72))
    assert adjusted.min() == pytest.approx(3 * raw.min()) and (adjusted >= raw).all()
