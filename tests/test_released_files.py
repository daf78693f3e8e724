"""Stores and models that a release wrote give the same scores today, and can be kept fresh."""

import json
import tarfile
from contextlib import chdir
from pathlib import Path

import pytest

import bigloco
from tests.fixtures.make import MODELS, STORES, scores_of, tables_of
from tests.support import ROOT, pairs

ARCHIVES = sorted((ROOT / "tests" / "fixtures").glob("format-*.tar.xz"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def archive(request):
    return request.param


def unpacked(archive, factory):
    folder = factory.mktemp("released")
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def released(archive, tmp_path_factory):
    return unpacked(archive, tmp_path_factory)


@pytest.fixture(scope="module")
def appended(archive, tmp_path_factory):
    """The release's files, after today's code appended the later users to each store."""
    with chdir(unpacked(archive, tmp_path_factory)):
        for store in STORES:
            bigloco.ingest(f"{store}.zarr", append=True, **tables_of(store, "-later"))
        return Path.cwd()


@pytest.mark.parametrize("name", MODELS)
def test_models_give_the_same_scores(released, monkeypatch, name):
    monkeypatch.chdir(released)
    expected = json.loads(Path("scores.json").read_text())[name]
    assert len(expected) > 500 and bigloco.verify(f"{name}.model.zarr")["ok"]
    assert scores_of(bigloco, name) == pytest.approx(expected, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("store", STORES)
def test_an_append_gives_the_store_of_one_ingest(appended, monkeypatch, store):
    monkeypatch.chdir(appended)
    whole = {}
    for role, file in tables_of(store).items():
        later = Path(tables_of(store, "-later")[role]).read_text().partition("\n")[2]
        whole[role] = Path(f"all-{file}")
        whole[role].write_text(Path(file).read_text() + later)
    bigloco.ingest(f"all-{store}.zarr", **whole)
    assert bigloco.verify(f"{store}.zarr")["ok"]
    for relation in ("ratings" if store == "rated" else "likes", "purchases"):
        assert pairs(f"{store}.zarr", relation) == pairs(f"all-{store}.zarr", relation)


@pytest.mark.parametrize("name", MODELS)
def test_models_can_be_updated(appended, monkeypatch, name):
    monkeypatch.chdir(appended)
    store, model = f"{MODELS[name][0]}.zarr", f"{name}.model.zarr"
    after = bigloco.update(model, store)
    assert after["purchases"] == bigloco.info(store)["purchases"] and bigloco.verify(model)["ok"]
    updated = scores_of(bigloco, name)
    bigloco.fit(store, model, **MODELS[name][1] | after["settings"])
    fresh = scores_of(bigloco, name)
    if after["action"] == "refit":
        assert updated == pytest.approx(fresh, rel=1e-3, abs=1e-4)
    else:  # The basis stays as it was, so the scores only come nearer to a fresh fit's.
        old = json.loads(Path("scores.json").read_text())[name]
        gaps = [sum((one[key] - fresh[key]) ** 2 for key in old) for one in (updated, old)]
        assert gaps[0] < gaps[1]
