import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support import command, run, run_json


@pytest.fixture(scope="module")
def bookshop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli") / "shop"
    shown = run("demo", "--out", folder).stdout
    assert "synthetic" in shown and "new-reader-1 likes" in shown
    return folder


def test_help_loads_no_heavy_library():
    code = (
        "import sys, bigloco.cli.main; print(sorted({'numpy', 'dask', 'pyarrow', 'rich'} & "
        "set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


MODEL = "--model data.model.zarr"
LINES = {
    (
        "ingest --store copy.zarr --overwrite --pages tags=likes.csv --items purchases.csv"
    ): "1,500 users have both",
    "fit --store data.zarr --dry-run --memory 1GB": "of 1GB",
    (
        "fit --store data.zarr --model als.zarr --method als --rank 3 --penalty 1"
    ): "als on 1,500 warm users",
    f"recommend {MODEL} --pages new_likes.csv --top 2": "3 users by loco",
    f"recommend {MODEL} --store data.zarr --users all --out all.jsonl": "15,000 rows",
    f"explain {MODEL} --pages new_likes.csv --user new-reader-1": "contribution",
    f"explain {MODEL} --store data.zarr --user reader-1": "loco+purchases",
    f"audience {MODEL} --store data.zarr --item-list purchases.csv --top 2": "180 rows",
    f"similar {MODEL} --top 2 --out similar.csv": "for 90 items",
    "evaluate --store data.zarr --folds 2 --rank 6 --penalty 1": "recall@20",
    f"update {MODEL} --store data.zarr": "up to date",
    f"export {MODEL} --out vectors": "90 items, 120 pages",
    "info data.model.zarr": "format version 2",
    "verify data.zarr": "intact",
}


@pytest.mark.parametrize("line", LINES)
def test_text_and_json(bookshop, line):
    assert LINES[line] in run(*line.split(), cwd=bookshop).stdout
    assert isinstance(run_json(*line.split(), cwd=bookshop), dict)


ERRORS = {
    "info nowhere": "does not exist",
    "ingest --store data.zarr --pages likes.csv": "--overwrite",
    "ingest --store new.zarr --pages nowhere.csv": "There is no file nowhere.csv",
    "ingest --store likes.csv/x.zarr --pages likes.csv": "likes.csv",
    "ingest --store new.zarr --pages likes.csv --encoding rot13": "not a text encoding",
    "ingest --store new.zarr --pages likes.csv --for page:header=no": "--for",
    "fit --store data.zarr --rank ten": "--rank must be a whole number",
    f"recommend {MODEL}": "--pages",
    f"recommend {MODEL} --pages new_likes.csv --out recs.txt": ".parquet",
    f"similar {MODEL} --item x y": "no item 'x'",
    f"predict {MODEL} --pairs purchases.csv": "warm model",
}


@pytest.mark.parametrize("line", ERRORS)
def test_errors_are_one_message_on_stderr(bookshop, line):
    done = run(*line.split(), "--json", cwd=bookshop, ok=False)
    assert ERRORS[line] in done.stderr and not done.stdout


def test_standard_input_and_settings_for_one_table(tmp_path, store):
    (tmp_path / "items.csv").write_bytes("user,item\nZoë,\x1b[31mred\n".encode("cp1252"))
    arguments = (
        "--pages",
        "-",
        "--items",
        tmp_path / "items.csv",
        "--for",
        "items:encoding=cp1252",
    )
    result = run_json("ingest", "--store", store, *arguments, input="Zoë;p\n")
    assert result["users_with_both"] == 1 and result["inputs"][0]["columns"] == {
        "user": 1,
        "page": 2,
    }
    model = run_json("fit", "--store", store)["model"]
    shown = run("recommend", "--model", model, "--pages", "-", input="new,p\n").stdout
    assert "\\x1b[31mred" in shown and "\x1b" not in shown


def test_progress_bars_only_on_a_terminal(bookshop):
    line = ("fit", "--store", "data.zarr", "--model", "bars.zarr", "--json")
    assert "\x1b" not in run(*line, cwd=bookshop).stderr
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        command(*line),
        cwd=bookshop,
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
    ) as child:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):
            while True:
                shown += os.read(ours, 4096) or os.read(-1, 1)
        assert json.load(child.stdout)["method"] == "loco"
    assert "━".encode() in shown and b"SVD pass" in shown
