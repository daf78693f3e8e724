"""The rule for columns, and the forms that warehouses and public data sets come in."""

import json
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bigloco.errors import InputError
from bigloco.tables import schema
from bigloco.tables.reader import Reader

USERS = [f"u{n % 7}" for n in range(28)]
THINGS = [f"b{n % 5}" for n in range(28)]
PAIRS = list(zip(USERS, THINGS, strict=True))
OTHER = {
    "times": [datetime(2024, 1, 1 + n) for n in range(28)],
    "fractions": [n / 8 for n in range(28)],
    "flags": [n % 3 == 0 for n in range(28)],
}
FORGET = schema.Schema("--forget", ("user",))


@pytest.fixture(params=["csv", "jsonl", "parquet", "frame"])
def read_columns(request, read, tmp_path):
    def rows(table, kind=schema.ITEMS, **settings):
        frame, path = pd.DataFrame(table), tmp_path / f"table.{request.param}"
        if request.param == "csv":
            frame.to_csv(path, index=False)
        elif request.param == "jsonl":
            frame.to_json(path, orient="records", lines=True, date_format="iso")
        elif request.param == "parquet":
            frame.to_parquet(path)
        return read(frame if request.param == "frame" else path, kind, **settings)

    return rows


@pytest.mark.parametrize("held", OTHER)
def test_only_ids_are_taken_by_position(read_columns, held):
    assert read_columns({"user": USERS, "extra": OTHER[held], "what": THINGS}) == PAIRS
    with pytest.raises(InputError, match=f"'extra' holds {held}.*--items-columns item=extra"):
        read_columns({"user": USERS, "extra": OTHER[held]})


def test_a_column_with_as_good_a_claim_is_asked_about(read_columns):
    with pytest.raises(InputError, match="'device' or 'shop_id'.*item=shop_id") as refusal:
        read_columns({"user": USERS, "device": THINGS[::-1], "shop_id": THINGS})
    assert "delimiter" not in str(refusal.value)
    assert read_columns({"user": USERS, "shop_id": THINGS, "device": THINGS[::-1]}) == PAIRS
    assert read_columns({"who": USERS, "band": THINGS, "listens": range(5, 33)}) == PAIRS
    assert read_columns({"__null_dask_index__": range(28), "who": USERS, "sku": THINGS}) == PAIRS


@pytest.mark.parametrize(
    "columns",
    [
        {"sex": ["F", "M", "F"], "age": [18, 25, 35], "job": ["cook", "pilot", "cook"]},
        {"age": [18, 25, 35], "city": ["a", "b", "a"], "interest": ["x", "y", "x"]},
        {"jazz": [1, 0, 1], "rock": [0, 1, 1]},
        {"jazz": [True, False, True], "rock": [False, True, True]},
    ],
)
def test_a_profile_given_as_pages_is_sent_to_its_option(read_columns, columns):
    with pytest.raises(InputError, match="--profiles"):
        read_columns({"user": ["a", "b", "c"], **columns}, schema.PAGES)


def test_hidden_lists_and_answers_are_asked_about(read_columns):
    friends = {"user": ["a", "b"], "friends": ["b, c", "a"]}
    with pytest.raises(InputError, match="--list-separator"):
        read_columns(friends, schema.FRIENDS)
    found = read_columns(friends, schema.FRIENDS, list_separator=",")
    assert found == [("a", "b"), ("a", "c"), ("b", "a")]
    answers = {"id": ["a", "a", "b"], "feature": ["sex", "job", "sex"], "value": ["F", "", "M"]}
    with pytest.raises(InputError, match="answer=value"):
        read_columns(answers, schema.PAGES)
    found = read_columns(answers, schema.PAGES, columns="answer=value")
    assert found == [("a", "sex=F"), ("b", "sex=M")]


@pytest.mark.parametrize("value", [0, -1])
def test_unnamed_values_that_are_no_likes_are_asked_about(read_columns, value):
    table = {"user": ["a"] * 300, "item": ["b"] * 300, "quantity": [2] * 299 + [value]}
    with pytest.raises(InputError, match="30[01]: 'quantity' is.*--items-columns value=quantity"):
        read_columns(table)
    assert read_columns(table, columns="value=quantity")[-1] == ("a", "b", value)
    assert read_columns(table, columns="value=")[-1] == ("a", "b")
    assert read_columns(table, where="quantity>0") == [("a", "b")] * 299


def test_a_filter_picks_rows_before_they_are_checked(read_columns):
    log = {
        "user": ["a", "b", "c", "d"],
        "event": ["login", "purchase", "Order", "view"],
        "what": [None, "x", "y", "z"],
        "paid": [False, True, False, True],
        "day": OTHER["times"][:4],
        "price": [None, 1.0, 2.5, 3.0],
    }
    for where, users in {
        "event=purchase|order": "bc",
        "event != login, paid=true": "bd",
        "event!=login,day>=2024-01-03": "cd",
        "event!=login,price<2.5": "b",
        "event!=login,price=1": "b",
    }.items():
        assert "".join(row[0] for row in read_columns(log, where=where)) == users
    for where, why in {
        "event": "Write conditions",
        "kind=x": "no column",
        "event>1": "compared",
    }.items():
        with pytest.raises(InputError, match=why):
            read_columns(log, where=where, columns="item=what")


def test_without_a_header_the_cells_may_speak_against_the_order(read):
    def text(*columns):
        return "".join("\t".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))

    stars, epochs = [n * 7 % 5 + 1 for n in range(28)], range(1_700_000_000, 1_700_000_028)
    assert read(text(USERS, THINGS, stars, epochs), schema.ITEMS) == PAIRS
    for middle in (OTHER["times"], OTHER["fractions"], stars, epochs):
        with pytest.raises(InputError, match="column 3 could be the item"):
            read(text(USERS, middle, [f"b{n}" for n in range(28)]), schema.ITEMS)
    with pytest.raises(InputError, match="could be the user"):
        read(text(range(1, 29), USERS, THINGS), schema.ITEMS)
    with pytest.raises(InputError, match="column 3 could be the name"):
        read("1,2003,Hills\n2,1999,Lake\n", schema.Schema("--item-names", ("id", "name")))


@pytest.mark.parametrize("columns", ["user=1,user=2", "user=1,page=1", "user=1,2"])
def test_roles_and_columns_are_named_once(read, columns):
    with pytest.raises(InputError, match="twice|two roles|ROLE=COLUMN"):
        read("a,b\n", columns=columns)


@pytest.mark.parametrize("first", ["davID", "customer", "admin", "field1", "#7", "%a", "Zoë"])
@pytest.mark.parametrize("rest", [["bob"], ["bob", "cy"] * 20, ["u1"], ["ann", "u2"]])
def test_a_list_never_loses_its_first_id(read, first, rest):
    text = "\n".join([first, *rest])
    try:
        found = read(text, FORGET)
    except InputError as error:
        assert "--no-header" in str(error)
        found = read(text, FORGET, header=False)
    # Above ids of quite another make, a usual name is a heading.
    assert found[0] == (first,) or (first, rest) == ("customer", ["u1"])


def test_ids_in_python_lists():
    def ids(data):
        return [one for batch in Reader().read(data, FORGET) for one in batch["user"].to_list()]

    assert ids([7.0, 8, "007"]) == ["7", "8", "007"]
    assert ids(pd.Series([7.0])) == ["7"]
    for bad in (7.5, float("nan"), 2.0**60, None, True):
        with pytest.raises(InputError, match="--forget"):
            ids([bad])


FORMS = {
    "typed header": "page_id:token\tuser_id:token\np\ta\nq\tb\n",
    "percent comments": "% bip unweighted\n% 2 2 2\na p\nb q\n",
    "comments where files were joined": "# one\na p\n# two\nb q\n",
    "quoted double colons": '"a"::"p"\n"b"::q\n',
    "typed lists": "user:token\tpage:token_seq\na\tp\nb\tq \n",
}


@pytest.mark.parametrize("form", FORMS)
def test_public_forms(read, form):
    assert read(FORMS[form]) == [("a", "p"), ("b", "q")]


def test_spaces_delimit_where_commas_are_quoted(read):
    for text in ('"cy" "Rock, Paper"\n', 'user page\ncy "Rock, Paper"\n'):
        assert read(text) == [("cy", "Rock, Paper")]


def test_adjacency_lists(read):
    rows = [("0", "10"), ("0", "11"), ("0", "12"), ("2", "10"), ("3", "13"), ("3", "10")]
    text = "0 10 11 12\n1\n2 10 \n3 13 10\n"
    assert read(text, list_separator="space") == rows
    assert read("user items\n" + text, schema.ITEMS, list_separator="space") == rows
    assert read(text.replace(" ", ",").replace("13", '"13"'), list_separator=",") == rows
    with pytest.raises(InputError, match="--list-separator space"):
        read(text)


def test_what_spark_and_hive_write(read, tmp_path):
    text = 'user,page\na,"say \\"hi\\""\nb,C:\\x\nc,"x,\\\\"\nd,"12\\""\n'
    assert [row[1] for row in read(text)] == ['say "hi"', "C:\\x", "x,\\", '12"']
    assert read('user,page\na,"x\\"\n"b",q\n') == [("a", "x\\"), ("b", "q")]
    assert read('user,page\na,"\\N"\n') == [("a", "\\N")]
    for text in (
        "user,page\na,p\nb,\\N\n",
        'user,page\n"a", p\nb, \\N\n',
        "user,page\na,p\n\\N , q",
    ):
        with pytest.raises(InputError, match="line 3: the .* id is empty"):
            read(text)
    dates = [datetime(1500, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)]
    table = pa.table({"user": ["a", "b"], "page": ["p", "q"], "time": dates})
    for name in ("000000_0", "part.snappy", "a.parquet.gz", "a.csv"):
        pq.write_table(table, tmp_path / name, use_deprecated_int96_timestamps=True)
        assert [row[2] for row in read(name=name)] == [one.timestamp() * 1000 for one in dates]
    assert read("PAR1,p\nPAR2,q\n", name="ids")[0] == ("PAR1", "p")


def test_float_ids_have_a_way_through(read):
    text = "user,page\n17850.0,2.5\n"
    with pytest.raises(InputError, match="--float-ids"):
        read(text)
    assert read(text, float_ids=True) == [("17850", "2.5")]
    assert read(text, float_ids=False) == [("17850.0", "2.5")]


@pytest.mark.parametrize(
    "layout",
    [
        "%d %b %Y %H:%M:%S",
        "%B %d, %Y %I:%M:%S %p",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y %H:%M:%S",
        "%d/%m/%y %H:%M:%S",
        "%d-%b-%y %H:%M:%S",
        "%d.%m.%y %H:%M:%S",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y-%m-%d %H:%M:%S.%f UTC",
    ],
)
def test_dates_read_back_as_they_were_written(read, layout):
    times = [
        datetime(1999, 12, 31, 0, 5, 7),
        datetime(2024, 2, 3, 12, 0, 59),
        datetime(2024, 2, 29, 23, 9),
    ]
    lines = (json.dumps({"user": "a", "item": "i", "time": one.strftime(layout)}) for one in times)
    found = read("\n".join(lines), schema.ITEMS, name="a.jsonl", columns="time=time")
    assert [row[2] for row in found] == [
        one.replace(tzinfo=UTC).timestamp() * 1000 for one in times
    ]


@pytest.mark.parametrize(
    "cells",
    [
        "1/2/24",
        "24-01-31|24-01-30",
        "13/1/2024|1/14/2024",
        "Sep 2024",
        "2024-13-01",
        "1 May 2024 9:00 EST",
    ],
)
def test_unclear_dates_name_the_option(read, cells):
    text = "user,item,rating,time\n" + "".join(f"a,i,1,{cell}\n" for cell in cells.split("|"))
    with pytest.raises(InputError, match="--time-format"):
        read(text, schema.RATINGS)


def test_a_time_format_and_a_late_proof_of_order(read, monkeypatch):
    text = "user,item,rating,time\n" + "a,i,1,1/2/70\n" * 20
    assert read(text, schema.RATINGS, time_format="%m/%d/%y")[0][3] == 86_400_000
    with pytest.raises(InputError, match="not a format"):
        read(text, schema.RATINGS, time_format="dd/mm/yy")
    monkeypatch.setattr("bigloco.tables.streams._CHUNK_BYTES", 64)
    assert read(text + "a,i,1,1/13/70\n", schema.RATINGS)[0][3] == 86_400_000
