"""The public sets, as their authors published them. docs/figures.md gives the credits."""

import numpy as np
import pytest
import scipy.io

import bigloco
from tests.support import run, run_json


def test_lastfm_through_the_command_line(public, store, tmp_path):
    folder, model = public / "lastfm", tmp_path / "data.model.zarr"
    likes = (
        "--pages",
        folder / "user_taggedartists-timestamps.dat",
        "--friends",
        folder / "user_friends.dat",
    )
    counts = run_json("ingest", "--store", store, *likes, "--items", folder / "user_artists.dat")
    tags = np.loadtxt(likes[1], skiprows=1, usecols=(0, 2), dtype=int)
    assert counts["likes"] == len(np.unique(tags, axis=0)) + 25_434
    assert (counts["users"], counts["items"], counts["purchases"]) == (1892, 17_632, 92_834)
    run("fit", "--store", store, "--rank", 50, "--penalty", 1)
    assert (
        run_json("recommend", "--model", model, *likes, "--out", tmp_path / "recs.csv")["rows"]
        == 18_920
    )

    asked = ("explain", "--model", model, *likes, "--user", 2, "--item", 1686)
    names = ("--item-names", folder / "artists.dat", "--page-names", folder / "tags.dat")
    assert "--encoding" in run(*asked, *names, ok=False).stderr
    found = run_json(*asked, *names, "--for", "page-names:encoding=latin-1")
    assert found["item_name"] == '"Weird Al" Yankovic'
    assert all(page["name"] for page in found["pages"] if page["source"] == "pages")


def test_other_sets_ingest_as_they_are(public, tmp_path):
    film = bigloco.ingest(
        tmp_path / "a",
        friends=public / "filmtrust/trust.txt",
        ratings=public / "filmtrust/ratings.txt",
    )
    assert (film["likes"], film["ratings"]) == (1853, 35_497 - 3)
    twitch = bigloco.ingest(
        tmp_path / "b",
        items=public / "twitch-ptbr/PTBR.json",
        friends=public / "twitch-ptbr/PTBR_edges.csv",
        mutual_friends=True,
    )
    assert (twitch["users"], twitch["likes"]) == (1912, 2 * 31_299)
    flickr = bigloco.ingest(
        tmp_path / "c",
        *(f"{public}/flickr-8k/flickr.mat:{name}" for name in ("user_side", "user_item")),
    )
    assert (flickr["users"], flickr["items"], flickr["likes"]) == (8000, 195, 2 * 532_135)
    rmse = bigloco.evaluate(tmp_path / "a", "lfm", split="ratings", folds=5)["methods"]["lfm"][
        "metrics"
    ]["rmse"]
    assert rmse["mean"] <= 0.795


@pytest.fixture
def blogcatalog(public):
    """Training likes and purchases, then those of a tenth of the users."""
    data = scipy.io.loadmat(public / "blogcatalog/blogcatalog.mat")
    test, train = np.split(np.random.default_rng(0).permutation(10_312), [1031])
    return [data[name].tocsr()[users] for users in (train, test) for name in ("network", "group")]


def test_blogcatalog_accuracy(blogcatalog):
    assert bigloco.LoCo(rank=1000, penalty=1).fit(*blogcatalog[:2]).score(*blogcatalog[2:]) >= 0.53


def test_ten_appends_keep_up_with_a_fresh_fit(blogcatalog, store, model, tmp_path):
    likes, purchases, new, truth = blogcatalog

    def accuracy(path):
        rows = bigloco.recommend(path, new, top=39)["recommendations"].to_pydict()
        found = truth.toarray()[np.array(rows["user"], int), np.array(rows["item"], int)].reshape(
            -1, 39
        )
        return ((found.cumsum(1) / np.arange(1, 40) * found).sum(1) / found.sum(1)).mean()

    for step, users in enumerate(np.linspace(8400, 9281, 11).astype(int)):
        bigloco.ingest(store, likes[:users], purchases[:users], append=step > 0)
        last = (
            bigloco.update(model, store) if step else bigloco.fit(store, model, rank=300, penalty=1)
        )
    fresh = bigloco.fit(store, tmp_path / "fresh", rank=300, penalty=1)["model"]
    assert last["users"] == 9281 and accuracy(model) >= 0.99 * accuracy(fresh)
