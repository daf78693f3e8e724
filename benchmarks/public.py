"""Where each public set lies under a data folder. docs/figures.md has the credits."""

from collections.abc import Callable, Sequence
from pathlib import Path

import click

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
    "twitch-engb": {"friends": "twitch-engb/ENGB_edges.csv", "items": "twitch-engb/ENGB.json"},
    "filmtrust": {"friends": "filmtrust/trust.txt", "ratings": "filmtrust/ratings.txt"},
}


def choice_of_sets(command: Callable) -> Callable:
    """Gives a command the parameters `data_dir` and `names`."""
    folder = click.Path(exists=True, file_okay=False, path_type=Path)
    sets, text = click.Choice(list(SETS)), "[default: all that are there]"
    command = click.option("--set", "names", type=sets, multiple=True, help=text)(command)
    return click.argument("data_dir", type=folder)(command)


def ingest_present(data: Path, names: Sequence[str], folder: Path) -> dict[str, Path]:
    """A store in `folder` for each of these sets, or of all sets, that `data` holds."""
    stores = {}
    for name in names or SETS:
        if all((data / path.partition(":")[0]).exists() for path in SETS[name].values()):
            stores[name] = folder / f"{name}.zarr"
            tables = {option: data / path for option, path in SETS[name].items()}
            bigloco.ingest(stores[name], **tables, mutual_friends=name.startswith("twitch"))
    return stores
