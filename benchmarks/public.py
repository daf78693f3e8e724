"""Where each public set lies under a data folder. docs/figures.md has the credits."""

from pathlib import Path

import bigloco

_TAGS = {"pages": "lastfm/user_taggedartists-timestamps.dat", "items": "lastfm/user_artists.dat"}
SETS = {
    "blogcatalog": {
        "friends": "blogcatalog/blogcatalog.mat:network",
        "items": "blogcatalog/blogcatalog.mat:group",
    },
    "lastfm": _TAGS,
    "lastfm+friends": {**_TAGS, "friends": "lastfm/user_friends.dat"},
    "flickr": {"friends": "flickr/flickr.mat:network", "items": "flickr/flickr.mat:group"},
    "flickr-8k": {
        "friends": "flickr-8k/flickr.mat:user_side",
        "items": "flickr-8k/flickr.mat:user_item",
    },
    "twitch-ptbr": {"friends": "twitch-ptbr/PTBR_edges.csv", "items": "twitch-ptbr/PTBR.json"},
    "filmtrust": {"friends": "filmtrust/trust.txt", "ratings": "filmtrust/ratings.txt"},
}


def ingest_present(data: Path, names: list[str], folder: Path) -> dict[str, Path]:
    """A store in `folder` for each of these sets that `data` holds."""
    stores = {}
    for name in names:
        if all((data / path.partition(":")[0]).exists() for path in SETS[name].values()):
            stores[name] = folder / f"{name}.zarr"
            tables = {option: data / path for option, path in SETS[name].items()}
            bigloco.ingest(stores[name], **tables, mutual_friends=name == "twitch-ptbr")
    return stores
