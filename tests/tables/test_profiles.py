from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import bigloco
from bigloco.errors import InputError
from bigloco.tables.likes import open_features, open_likes
from bigloco.tables.profiles import profile_pages
from bigloco.tables.reader import Reader
from bigloco.tables.source import Source


def sign_ups(users=120):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "user_id": [f"u{n}" for n in range(users)],
            "name": [f"Name {n}" for n in range(users)],
            "email": [f"{n}@example.org" for n in range(users)],
            "age": np.where(rng.random(users) < 0.1, np.nan, rng.integers(18, 69, users)),
            "income": rng.lognormal(10, 1, users).round(2),
            "joined": [date(2020, 1, 1) + timedelta(int(n)) for n in rng.integers(0, 900, users)],
            "city": rng.choice(["Paris, TX", "Austin, TX", "NA", ""], users),
            "zip": rng.choice(["01234", "75001"], users),
            "interests": [
                list(rng.choice(["jazz", "rock", "folk"], n % 3, False)) for n in range(users)
            ],
            "premium": rng.random(users) < 0.5,
            "sport": rng.integers(0, 2, users),
        }
    )


def pages_by_user(inputs):
    found = {}
    for batch in inputs.batches():
        mine = {user: set() for user in batch.owners.to_list() + batch.unpaired.to_list()}
        for user, page in zip(batch.owners.to_list(), batch.things.to_list(), strict=True):
            mine[user].add(page)
        found |= mine
    return found


def learn(table, **settings):
    inputs = open_likes(Reader(), profiles=Source(table, **settings), may_add=True)
    return inputs, pages_by_user(inputs)


def later(first, table, **settings):
    known = {"sources": first.sources, "readings": first.readings}
    return open_likes(Reader(), profiles=Source(table, **settings), **known)


def test_every_format_and_a_dict_give_the_same_pages(tmp_path):
    frame = sign_ups()
    inputs, expected = learn(frame)
    layout, summary = inputs.readings["profiles"].profile, inputs.reader.summaries[0]
    assert summary["left_out"] == {"name": "nearly unique", "email": "nearly unique"}
    assert list(summary["attributes"].values()) == [
        "number", "number", "date", "text", "text", "list", "flag", "flag"
    ]  # fmt: skip
    for row in frame.to_dict("records"):
        pages = expected[row["user_id"]]
        assert set(profile_pages(row, layout)) == pages
        plain = {f"interests={one}" for one in row["interests"]} | {f"zip={row['zip']}"}
        plain |= {f"city={row['city']}"} - {"city="}
        plain |= {page for page in ("premium=true", "sport=1") if row[page.partition("=")[0]]}
        assert {page for page in pages if ".." not in page} == plain
        for low, high in (page[4:].split("..") for page in pages if page.startswith("age=")):
            assert float(low or "-inf") <= row["age"] < float(high or "inf")

    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    frame.assign(interests=frame.interests.map(lambda some: str(list(map(str, some))))).to_csv(
        tmp_path / "a.csv"
    )
    text = frame.assign(interests=frame.interests.map("|".join))[::-1]
    text.to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    text.assign(interests=frame.interests.map(", ".join)).to_csv(tmp_path / "c.csv", index=False)
    for name in ("a.parquet", "a.jsonl", "a.csv", "b.csv", "c.csv"):
        assert learn(tmp_path / name)[1] == expected, name
        assert pages_by_user(later(inputs, tmp_path / name)) == expected, name


def test_near_numbers_and_dates_share_pages():
    inputs, seen = learn(sign_ups())
    layout, known = inputs.readings["profiles"].profile, set().union(*seen.values())
    for column, values in {
        "age": (71, 68, 40),
        "joined": ("2030-01-01", "2022-06-01", "2020-06-01"),
    }.items():
        new, near, far = (set(profile_pages({column: one}, layout)) for one in values)
        assert new <= known
        assert new & near
        assert not new & far
    assert profile_pages({"age": None, "city": "", "sport": False, "email": "x"}, layout) == []
    with pytest.raises(InputError, match="no column 'agee'"):
        profile_pages({"agee": 3}, layout)


def test_columns_and_kinds_can_be_chosen():
    def kinds(columns):
        return learn(sign_ups(), columns=columns)[0].reader.summaries[0]["attributes"]

    assert kinds("age,name") == {"name": "text", "age": "number"}
    assert kinds(["user=email", "zip", "age:text"]) == {"age": "text", "zip": "text"}
    assert kinds("city:skip").keys() == kinds(None).keys() - {"city"}
    with pytest.raises(InputError, match="no column 'height'"):
        kinds("height")


def test_the_last_row_of_a_user_wins(write, monkeypatch):
    text = "user,city\na,Rome\nb,Oslo\n" + "c,Rome\n" * 30 + "a,Oslo\nb,\n"
    inputs, found = learn(write("a.csv", text))
    assert found == {"a": {"city=Oslo"}, "b": set(), "c": {"city=Rome"}}
    monkeypatch.setattr("bigloco.tables.streams._CHUNK_BYTES", 32)
    batches = list(later(inputs, write("a.csv", text)).batches())
    assert [user for batch in batches for user in batch.owners.to_list()] == ["c", "a"]


def test_later_tables_keep_to_the_layout(write):
    inputs, _ = learn(write("a.csv", "id,job,town\n1,cook,Rome\n2,vet,Rome\n"))
    assert pages_by_user(later(inputs, {"user": [7], "Job": ["vet"]})) == {"7": {"job=vet"}}
    bare = later(inputs, write("b.csv", "7,vet,Oslo\n"))
    assert pages_by_user(bare) == {"7": {"job=vet", "town=Oslo"}}
    with pytest.raises(InputError, match="lacks the columns town.*has city instead"):
        later(inputs, {"user": [7], "job": ["vet"], "city": ["Rome"]})
    with pytest.raises(InputError, match="Ingest with --profiles"):
        open_likes(Reader(), profiles={"user": [7], "job": ["vet"]}, sources=["pages"])


def test_tables_without_a_header_and_of_items(write):
    found = learn(write("u.user", "1|M|cook\n2|F|vet\n3|F|member\n"))[1]
    assert found["1"] == {"column2=M", "column3=cook"}
    films = "movieId,title,genres\n" + "".join(
        f'{n},"Film {n}, The",Crime|Drama\n' for n in range(30)
    )
    found = pages_by_user(open_features(Reader(), profiles=write("films.csv", films)))
    assert found["0"] == {"genres=Crime", "genres=Drama"}


def test_a_sign_up_table_predicts_purchases(store):
    frame = sign_ups(300).dropna()
    items = {"user": frame.user_id, "item": np.where(frame.age > 45, "cane", "skateboard")}
    bigloco.ingest(store, profiles=frame[["user_id", "email", "age"]], items=items)
    model = bigloco.fit(store, rank=20, penalty=0.1)["model"]
    new = {"user": ["old", "young", "blank"], "age": [71, 12, None]}
    lists = bigloco.recommend(model, profiles=new, top=1)["recommendations"].to_pydict()
    best = dict(zip(lists["user"], lists["item"], strict=True))
    assert (best["old"], best["young"], len(best)) == ("cane", "skateboard", 3)
