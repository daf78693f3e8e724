"""A sign-up table as it is, beside pages binned by hand, on MovieLens 100K.

python -m benchmarks.sign_ups ml-100k/u.user ml-100k/u.data
"""

import tempfile
from pathlib import Path

import click
import pandas as pd

import bigloco

#: The upper ends of the age groups of MovieLens 1M.
_AGES = [0, 17, 24, 34, 44, 49, 55, 200]


def _binned(users: Path) -> pd.DataFrame:
    names = ["user", "age", "gender", "occupation", "zip"]
    table = pd.read_csv(users, sep="[|\t]", names=names, dtype=str, engine="python")
    table = table[table.user.str.isdecimal()]  # RecBole's copy has a header.
    table["age"] = pd.cut(table.age.astype(int), _AGES).astype(str)
    cells = table.melt("user", names[1:4])
    return pd.DataFrame({"user": cells.user, "page": cells.variable + "=" + cells.value})


@click.command(help=__doc__)
@click.argument("users", type=Path)
@click.argument("ratings", type=Path)
def main(users: Path, ratings: Path) -> None:
    watched = bigloco.Source(ratings, columns="user=1,item=2,time=")
    with tempfile.TemporaryDirectory() as folder:
        bigloco.ingest(f"{folder}/binned", pages=_binned(users), items=watched)
        bigloco.ingest(f"{folder}/profiles", profiles=users, items=watched)
        for name in ("binned", "profiles"):
            click.echo(f"{name}: {bigloco.evaluate(f'{folder}/{name}')['verdict']}")


if __name__ == "__main__":
    main()
