"""Real processes, stopped at chosen points or starved of disk."""

import resource
import shutil
import signal
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import bigloco
from tests.support import assert_close, command, contents, pairs, planted, run, scores, table_of

#: Runs the command line, and signals itself at the nth change to the disk or log line that matches.
SABOTEUR = """
import itertools, logging, os, re, sys
number, pattern, nth = int(sys.argv.pop(1)), re.compile(sys.argv.pop(1)), int(sys.argv.pop(1))
count = itertools.count(1)

def note(text):
    if pattern.search(text) and next(count) == nth:
        os.kill(os.getpid(), number)
    return True

def audit(event, args):
    if event in ("os.rename", "os.remove", "os.link") or (event == "open" and "w" in str(args[1])):
        note(f"{event} {args[0]}")

logging.getLogger("bigloco").addFilter(lambda record: note(record.getMessage()))
import bigloco.serving.job
bigloco.serving.job._MOST_USERS_PER_TASK = 10
sys.addaudithook(audit)
from bigloco.cli.main import main
main()
"""
POINTS = [
    ("open .*/g-", 1),
    ("open .*/g-", 25),
    ("os.rename .*zarr/..bigloco-lease", 1),
    ("os.rename .*zarr/.zarr.json.partial", 1),
    ("os.remove .*zarr/.zarr.json.partial", 1),
    (r"os.remove c\.0", 3),
]


def stop(point, *arguments, how=signal.SIGKILL):
    done = subprocess.run(
        [sys.executable, "-c", SABOTEUR, *map(str, (int(how), *point, *arguments))],
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0 and "Traceback" not in done.stderr, done.stderr


@pytest.fixture
def files(tmp_path):
    likes, purchases = planted(120, 300, 20)
    for name, table in (
        ("old", table_of(likes[:100], "page")),
        ("likes", table_of(likes, "page")),
        ("items", table_of(purchases, "item")),
    ):
        pq.write_table(table, tmp_path / f"{name}.parquet")
    bigloco.ingest(tmp_path / "data.zarr", tmp_path / "old.parquet", tmp_path / "items.parquet")
    return likes, tmp_path / "likes.parquet"


def assert_tidy(folder):
    assert not list(folder.rglob(".*"))
    assert all(len(list(root.glob("g-*"))) == 1 for root in folder.glob("*.zarr"))


@pytest.mark.parametrize("point", POINTS)
def test_killed_append_leaves_the_old_store_or_the_new(files, store, point):
    old = set(pairs(store))
    new = {(str(u), str(p)) for u, p in zip(*files[0].nonzero(), strict=True)}
    stop(point, "ingest", "--store", store, "--pages", files[1], "--append")
    assert bigloco.verify(store)["ok"] and set(pairs(store)) in (old, new)
    bigloco.ingest(store, files[1], append=True)
    assert set(pairs(store)) == new
    assert_tidy(store.parent)


@pytest.mark.parametrize("point", POINTS)
def test_killed_fit_leaves_the_old_model_or_the_new(files, store, model, point):
    bigloco.fit(store, model, rank=2, penalty=1)
    stop(point, "fit", "--store", store, "--model", model, "--rank", 3, "--penalty", 1)
    assert bigloco.verify(model)["ok"] and bigloco.load_model(model).facts.rank in (2, 3)
    bigloco.fit(store, model, rank=3, penalty=1)
    assert_tidy(store.parent)


@pytest.mark.parametrize("point", [POINTS[1], ("os.rename .*unfinished$", 1)])
def test_killed_first_ingest_leaves_no_store(files, tmp_path, point):
    stop(point, "ingest", "--store", tmp_path / "new.zarr", "--pages", files[1])
    assert not (tmp_path / "new.zarr").exists()
    bigloco.ingest(tmp_path / "new.zarr", files[1])
    assert_tidy(tmp_path)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_ingest_leaves_nothing(files, store, how):
    before = contents(store.parent)
    stop(POINTS[1], "ingest", "--store", store, "--pages", files[1], "--overwrite", how=how)
    assert contents(store.parent) == before
    assert_tidy(store.parent)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_fit_leaves_at_most_its_checkpoint(files, store, how):
    """Whether a pass in memory was worth saving depends on how long it took."""
    before = contents(store.parent)
    stop(POINTS[1], "fit", "--store", store, "--rank", 3, "--penalty", 1, how=how)
    after = contents(store.parent)
    left = after.keys() - before.keys()
    assert before.items() <= after.items()
    assert all(path.parts[0].startswith(".bigloco-resume-") for path in left)
    saved = {path.suffix[1:] for path in left if path.parent.name == "checkpoints"}
    assert {path.parent.name for path in left} - {"checkpoints"} == saved and len(saved) <= 1
    bigloco.fit(store, rank=3, penalty=1)
    assert_tidy(store.parent)


@pytest.mark.parametrize(
    "how, damage", [(signal.SIGKILL, False), (signal.SIGINT, False), (signal.SIGKILL, True)]
)
def test_fit_resumes_from_its_last_pass(wide, model, tmp_path, how, damage):
    options = {"rank": 8, "penalty": 1, "threads": 1}
    plan = bigloco.fit(wide.store, tmp_path / "whole", **options)["plan"]
    options["memory"] = plan["memory_bytes"] - plan["cache_bytes"] - 1
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    stop(("SVD pass 4", 1), "fit", "--store", wide.store, "--model", model, *flags, how=how)
    if damage:
        for tile in tmp_path.glob(".bigloco-resume-*/*/0.0"):
            tile.write_bytes(tile.read_bytes()[::-1])
    assert bigloco.fit(wide.store, model, **options)["resumed_after_pass"] == (0 if damage else 3)
    assert_close(scores(model, wide.new_likes), scores(tmp_path / "whole", wide.new_likes), 1e-5)
    assert_tidy(tmp_path)


def test_killed_scoring_neither_repeats_nor_loses_a_user(files, store, tmp_path):
    model = bigloco.fit(store, rank=3, penalty=1)["model"]
    arguments = ("recommend", "--model", model, "--pages", files[1], "--threads", 1, "--out")
    stop(("os.rename .*one.csv.partial", 1), *arguments, tmp_path / "one.csv")
    assert not (tmp_path / "one.csv").exists()
    stop(("os.rename .*part-", 2), *arguments, tmp_path / "recs")
    assert (
        len(list(tmp_path.glob("recs/part-*"))) == 1 and not (tmp_path / "recs/_SUCCESS").exists()
    )
    subprocess.run(
        [
            sys.executable,
            "-c",
            SABOTEUR,
            "9",
            "never",
            "1",
            *map(str, arguments),
            tmp_path / "recs",
        ],
        check=True,
    )
    assert pq.read_table(tmp_path / "recs").equals(
        bigloco.recommend(model, files[1])["recommendations"]
    )
    assert not list(tmp_path.glob("recs/.*"))


def test_refused_writes_lose_nothing(files, store, model):
    bigloco.fit(store, model, rank=2, penalty=1)
    before = contents(store.parent)
    for arguments in (
        ("ingest", "--pages", files[1], "--append"),
        ("fit", "--model", model, "--rank", 9, "--penalty", 1),
    ):
        done = run(
            *arguments,
            "--store",
            store,
            ok=False,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        )
        assert "File too large" in done.stderr and contents(store.parent) == before


def test_full_disk_loses_nothing(files, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk is not permitted here")
    try:
        store = shutil.copytree(tmp_path / "data.zarr", disk / "data.zarr")
        bigloco.fit(store, rank=2, penalty=1)
        for free in (0, 60_000):
            (disk / "filler").write_bytes(b"")
            (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - free))
            before = contents(disk)
            for arguments in (
                ("ingest", "--pages", files[1], "--append"),
                ("fit", "--rank", 9, "--penalty", 1),
            ):
                assert "No space left" in run(*arguments, "--store", store, ok=False).stderr
                assert contents(disk) == before
    finally:
        subprocess.run(["umount", disk], check=True)


def test_racing_writers_leave_one_whole_model(files, store, model):
    racers = [
        subprocess.Popen(
            command("fit", "--store", store, "--model", model, "--rank", rank, "--penalty", 1)
        )
        for rank in (2, 3, 4)
    ]
    winners = [rank for rank, racer in zip((2, 3, 4), racers, strict=True) if racer.wait() == 0]
    assert bigloco.verify(model)["ok"] and bigloco.info(model)["rank"] in winners
