import bz2
import csv
import gzip
import json
import lzma
import re
import shutil
import zipfile
from decimal import Decimal
from itertools import permutations
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import bigloco
from bigloco.errors import BudgetError, InputError
from bigloco.ingestion.workers import LEAST_MEMORY
from bigloco.runtime.budget import OVERHEAD
from bigloco.tables import schema
from bigloco.tables.reader import open_reader
from tests.support import contents, pairs

ROWS = [
    ("007", "Zoë"),
    ("7", "NA"),
    ("1e3", "null"),
    ("7", "12345678901234567890123"),
    ("u5", "p5"),
]
CLEAN = "user,page\n" + "".join(f"{user},{page}\n" for user, page in ROWS)
BODY = CLEAN.partition("\n")[2]


FORMS = {
    "clean": CLEAN,
    "no header": BODY,
    "no last line break": CLEAN[:-1],
    "semicolon": CLEAN.replace(",", ";"),
    "tab": CLEAN.replace(",", "\t"),
    "bar": BODY.replace(",", "|"),
    "colons": BODY.replace(",", "::"),
    "runs of spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + BODY,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Likes of each user, exported 2024\n\n" + CLEAN,
    "padded title": "Page likes,\n,\n" + CLEAN,
    "group headings": "Who,,What\n" + CLEAN.replace("\n", ",x\n"),
    "title without header": "Page likes\n" + BODY,
    "comments": "# made by a tool, version 2\n#\n" + CLEAN,
    "comments without header": "# FromNodeId ToNodeId\n" + BODY,
    "empty rows": CLEAN.replace("\n", "\n\n,\n"),
    "quotes": "".join(f'"{u}","{p}"\n' for u, p in [("user", "page"), *ROWS]),
    "spaces around cells": "".join(f' {u} , "{p}" \n' for u, p in [("user", "page"), *ROWS]),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "other names and order": "Page ID, User ID\n" + "".join(f"{p},{u}\n" for u, p in ROWS),
    "commented header": "# page,user\n" + "".join(f"{p},{u}\n" for u, p in ROWS),
    "index and extras": ",userID,artistID,tagID\n" + "".join(f"0,{u},9,{p}\n" for u, p in ROWS),
    "half-known names": "customer_id,thing\n" + BODY,
    "joined files": CLEAN.replace("1e3", "user,page\n1e3"),
    "joined files with marks": CLEAN.replace("1e3", "\ufeffuser,page\n1e3"),
    "index and unknown names": ",who,what\n" + "".join(f"0,{u},{p}\n" for u, p in ROWS),
    "R row names": '"who" "what"\n'
    + "".join(f'"{n}" "{u}" "{p}"\n' for n, (u, p) in enumerate(ROWS, 1)),
    "psql": " who | what\n-----+-----\n" + BODY.replace(",", " | ") + "(5 rows)\n\n",
    "sqlite": "user  page\n----  ----\n" + BODY.replace(",", "  "),
    "markdown": "```\n|who|what|\n|---|:--:|\n" + "".join(f"|{u}|{p}|\n" for u, p in ROWS) + "```",
    "hive": BODY.replace(",", "\x01"),
    "json arrays": "".join(json.dumps(row) + "\n" for row in ROWS),
    "json list": json.dumps([{"user": u, "page": p} for u, p in ROWS]),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_read_as_the_clean_file(read, form):
    assert read(FORMS[form]) == ROWS


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_rows_may_straddle_reads(read, monkeypatch, size):
    monkeypatch.setattr("bigloco.tables.streams._CHUNK_BYTES", size + 20)
    text = 'user::page\r\na::"x""\r\ny"\r\n' * 1 + "é::ü\r\n" * 20 + 'b::"z" \r\n'
    assert read(text) == [("a", 'x"\r\ny'), *[("é", "ü")] * 20, ("b", "z")]
    with pytest.raises(InputError, match="line 25"):
        read(text + "c\r\n")


def test_compression_and_encodings(read, tmp_path):
    raw = CLEAN.encode()
    packed = {
        "gz": gzip.compress(raw),
        "bz2": bz2.compress(raw),
        "xz": lzma.compress(raw),
        "zst": pa.compress(raw, "zstd", asbytes=True),
    }
    for ending, content in packed.items():
        assert read(content, name=f"likes.csv.{ending}") == ROWS
        with pytest.raises(InputError, match="cut short"):
            read(content[:-9], name=f"likes.csv.{ending}")
    with zipfile.ZipFile(tmp_path / "likes.zip", "w") as archive:
        archive.writestr("likes.csv", CLEAN)
    assert read(name="likes.zip") == ROWS
    for encoding, line in (("cp1252", 2), ("utf-16", 1)):
        assert read(CLEAN.encode(encoding), encoding=encoding) == ROWS
        with pytest.raises(InputError, match=f"likes.csv, line {line}.*--encoding"):
            read(CLEAN.encode(encoding))


REFUSALS = {
    "user,page\na,p\nb\n": "line 3: expected 2 columns but found 1",
    "user,page\na,p\nb,q,r\n": "line 3: expected 2 columns but found 3",
    "user,page\na,p\n,q\n": "line 3: the user id is empty",
    'user,page\na,"p\nb,q\n': "line 2: a quote is never closed",
    "user,page\na," + "p" * 10_001: "over the limit",
    "a;b,c\nd;e,f\n": "--delimiter",
    "alice,book\nbob,film\n": "--header or --no-header",
    "user,tag,group\na,b,c\n": "--pages-columns page=tag",
    "user,pages\na,p|q\n": "--list-separator",
    "a\nb\n": "has 1 column",
    "order_id,user_id,thing\n1,2,3\n": "either 'order_id' or 'thing'",
    "Likes,\nu1,a\nu2,b\n": "line 1: the page id is empty",
    "u1 Rock music\nu2 Jazz\nu3 Pop\n": "line 1: expected 2",
    "user,page\na,7.0\nb,8.0\n": "page ids are written as floats",
    "0,al,jazz\n1,bo,rock\n": "column 1, column 2 or column 3 could be the user.*--pages-columns",
    "user,jazz,rock\na,1,0\nb,0,1\n": "a column for each page",
    "user,tag1,tag2\na,p,q\n": "not a row for each pair",
    "user,page\na,\"['p', 'q']\"\n": "one page or a list",
    "user,page\n1,p\n1.23457E+12,q\n": "line 3: an id has an exponent",
}


@pytest.mark.parametrize("text", REFUSALS, ids=REFUSALS.values())
def test_bad_or_ambiguous_files_say_why(read, text):
    with pytest.raises(InputError, match=REFUSALS[text]):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    assert read("a;b,c\n", delimiter=";") == [("a", "b,c")]
    assert read("alice,book\nbob,film\n", header=False) == [("alice", "book"), ("bob", "film")]
    assert read("user,tag,group\na,b,c\n", columns="page=group") == [("a", "c")]
    assert read("1,2,3\n", columns={"user": 3, "page": 1}) == [("3", "1")]
    assert read("user,pages\na,p|q\nb,\nc,\"['r'| 's']\"\n", list_separator="|") == [
        ("a", "p"),
        ("a", "q"),
        ("c", "r"),
        ("c", "s"),
    ]
    assert read('user,page\na,"p\n', quotes=False) == [("a", '"p')]


def test_data_that_resembles_a_header_or_comment_is_kept(read):
    assert read("user1,page1\nuser2,page2\n") == [("user1", "page1"), ("user2", "page2")]
    assert read("#a,p\nb,#q\n") == [("#a", "p"), ("b", "#q")]
    assert read('user\tpage\na\t"Weird" Name\nb\t12"\n') == [("a", '"Weird" Name'), ("b", '12"')]
    assert read("who,what\n1,2\n3,4\n") == [("1", "2"), ("3", "4")]
    one_column = schema.Schema("--allow", ("item",))
    assert read(
        "item\nA Year of Jazz\nSalt, Fat\n".replace("Salt, Fat", '"Salt, Fat"'), one_column
    ) == [("A Year of Jazz",), ("Salt, Fat",)]
    assert read("12\n13\n", one_column) == [("12",), ("13",)]


WORDS = "alice,jazz\nbob,rock\ncarol,jazz\nalice,folk\nbob,folk\ncarol,rock\n"


@pytest.mark.parametrize(
    "header",
    [
        "Kunde,Seite",
        "member,interest",
        "visitor_uuid,sku_code",
        "email,category",
        "V1,V2",
        "_c0,_c1",
        "0,1",
    ],
)
def test_headings_above_words(read, header):
    assert read(f"{header}\nalice,jazz\nbob,rock\n") == [("alice", "jazz"), ("bob", "rock")]


def test_unknown_headings_are_judged_by_the_rows_below(read):
    assert read("Asiakas,Sivu\n" + WORDS * 6) == read(WORDS * 6)
    for text in ("Asiakas,Sivu\n" + WORDS, "asiakas,sivu\n" + WORDS * 6):
        with pytest.raises(InputError, match="--header or --no-header"):
            read(text)


@pytest.mark.parametrize("page", ["person", "Apple ID", "AppleID"])
def test_a_page_named_like_a_heading_is_asked_about(read, page):
    with pytest.raises(InputError, match="--header or --no-header"):
        read(f"zed,{page}\nalice,jazz\nbob,rock\n")


@pytest.mark.parametrize("header", ["user_id1,user_id2", "user_id_1,user_id_2", "person1,person2"])
def test_numbered_headings_of_friends(read, header):
    assert read(f"{header}\nann,bob\nbob,cy\n", schema.FRIENDS) == [("ann", "bob"), ("bob", "cy")]


def test_a_heading_may_recur_as_an_id(read):
    assert read("tag,user\njazz,alice\ntag,bob\n") == [("alice", "jazz"), ("bob", "tag")]


def test_short_files_without_a_header_lose_no_row(read):
    rows = [("alice", "code"), ("NA", "null"), ("007", "1e3"), ("Zoë", "Jazz"), ("u1", "7")]
    for chosen in [*permutations(rows, 3), *permutations(rows[:4], 2)]:
        assert read("".join(f"{u},{p}\n" for u, p in chosen)) == list(chosen)
    assert read('0,a,5\n1,"1e+05",3\n') == [("0", "a"), ("1", "1e+05")]
    assert read('a,"7.0"\nb,"8.0"\n') == [("a", "7.0"), ("b", "8.0")]


def test_files_of_one_table_must_agree(read, tmp_path):
    def folder(name, files):
        for path, text in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(text)
        return read(name=name)

    files = {"0.csv": "user,page\na,p\n", "1.csv": "", "2.csv": "b,q\n", "README.md": "Our likes"}
    assert folder("plain", files) == [("a", "p"), ("b", "q")]
    with pytest.raises(InputError, match="another order"):
        folder("split", {"xaa": "page,user\np,a\n", "xab": "q,b\n"})
    assert folder("parts", {"page=jazz/0.csv": "user,plays\na,1\n"}) == [("a", "jazz")]
    with pytest.raises(InputError, match="page in the folder's name"):
        folder("bare", {"page=jazz/0.csv": "a,1\n"})
    with pytest.raises(InputError, match="CSV or Parquet"):
        folder("other", {"a.feather": "ARROW1"})


def test_what_pandas_writes(read, tmp_path):
    frame = pd.DataFrame(ROWS, columns=["user", "page"])
    for orient in ("columns", "split", "table", "records", "values"):
        assert read(frame.to_json(orient=orient), name="a.json") == ROWS
    with open_reader() as reader:
        [batch] = reader.read(frame.set_index("user", drop=False), schema.PAGES)
    assert batch["user"].to_list() == list(frame.user)
    spaced = pd.RangeIndex(5, 9, 2, name="user")
    pd.DataFrame({"what": ["p", "q"], "n": [1, 2]}, spaced).to_parquet(tmp_path / "a.parquet")
    assert read(name="a.parquet") == [("5", "p"), ("7", "q")]


@pytest.mark.parametrize(
    "cells",
    [
        "45306|45293.5",
        "45306|45293,5",
        "20240115000000|20240102120000",
        "15/01/2024|2/1/2024 12:00",
        "1/15/2024 0:00|01/02/2024 12:00",
        "15.01.2024|2.1.2024 12:00:00",
        "2024/1/15|2024-01-02 13:00:00 +0100",
    ],
)
@pytest.mark.parametrize("header", ["user;item;rating;date\n", ""])
def test_times_as_spreadsheets_write_them(read, header, cells):
    rows = read(header + "".join(f"a;i;1;{cell}\n" for cell in cells.split("|")), schema.RATINGS)
    assert [row[3] for row in rows] == [1_705_276_800_000, 1_704_196_800_000]


def test_the_form_of_times_holds_for_the_whole_table(read, monkeypatch):
    assert read("user,item,date\na,i,19700102\nb,i,\n", schema.ITEMS)[0][2] == 86_400_000
    monkeypatch.setattr("bigloco.tables.streams._CHUNK_BYTES", 32)
    for first in (1, 30_000):
        counts = range(first, 200_000, 2000)
        rows = read("user,item,time\n" + "".join(f"a,i,{n}\n" for n in counts), schema.ITEMS)
        assert (np.diff([row[2] for row in rows]) > 0).all()


def test_names_and_positions(read):
    assert read("order_id,user_id,product_code\n1,2,3\n", schema.ITEMS) == [("2", "3")]
    assert read("email,source,interest\na,b,c\n", columns="user=email") == [("a", "c")]
    assert read("id_1,id_2\n1,2\n") == read(",0,1\n0,1,2\n") == [("1", "2")]
    assert read("user1,books\n") == [("user1", "books")]
    names = schema.Schema("--item-names", ("id", "name"))
    assert (
        read("1::Heat::Action|Crime\n", names)
        == read('{"1": "Heat"}', names, "a.json")
        == [("1", "Heat")]
    )


def test_lists_of_ids_lose_nothing(read):
    deny = schema.Schema("--deny", ("item",))
    assert read("id,title\n1,Heat\n", deny) == read("id\n1\n", deny) == [("1",)]
    assert read('{"items": [1]}', deny, "a.json") == read("[1]", deny, "a.json") == [("1",)]
    for text in (
        "sep=,\nitem\na1\n",
        "a1,\n",
        " item\n------\n a1\n(1 row)\n",
        '"","x"\n"1","a1"\n',
    ):
        assert read(text, deny) == [("a1",)]
    assert len(read("The Matrix\nThe Game\nSong\nHeat\n", deny)) == 4
    for text, why in (("i0,i6\n", "column 1 or column 2"), ("book\npen\n", "header or data")):
        with pytest.raises(InputError, match=why):
            read(text, deny)


def test_ratings_and_times(read):
    noon = 1_700_000_000_000
    times = [
        "1700000000",
        "1700000000000",
        "2023-11-14T22:13:20Z",
        "2023-11-14 22:13:20",
        "2023-11-15T00:13:20.000000400+02:00",
    ]
    text = "user;item;rating;date\n" + "".join(f"a;i;3,5;{time}\n" for time in times)
    assert read(text, schema.RATINGS) == [("a", "i", 3.5, noon)] * 5
    assert read("1::2::4::1700000000\n", schema.RATINGS) == [("1", "2", 4, noon)]
    assert read("user,item,day\na,i,19700102\n", schema.ITEMS, columns="time=day") == [
        ("a", "i", 86_400_000)
    ]
    assert read("1;2;3,5\n4;5;2,5\n", schema.RATINGS) == [("1", "2", 3.5), ("4", "5", 2.5)]
    for bad, why in {
        "nan": "not a number",
        "inf": "not a number",
        "": "not a number",
        "four": "not a number",
        "1,234": "--decimal",
    }.items():
        with pytest.raises(InputError, match=f"line 3.*{why}"):
            read(f"user;item;rating\na;i;1\na;j;{bad}\n", schema.RATINGS)
    assert read("user;item;rating\na;i;1.234,5\n", schema.RATINGS, decimal=",") == [
        ("a", "i", 1234.5)
    ]
    for bad in ("01/02/2024", "2023-02-30"):
        with pytest.raises(InputError, match="line 2.*ISO"):
            read(f"user,item,rating,time\na,i,1,{bad}\n", schema.RATINGS)
    assert read("user,item,time\na,i,soon\n", schema.ITEMS)[0][:2] == ("a", "i")


def test_bad_rows_are_counted_and_saved(store, tmp_path):
    (tmp_path / "likes.csv").write_text("user,page,n\na,p,1\nb\n,q,1\nc,r,x\nd,s,2\n")
    source = bigloco.Source(tmp_path / "likes.csv", columns="value=n")
    result = bigloco.ingest(store, source, skip_bad_rows=tmp_path / "bad.jsonl")
    saved = [json.loads(line) for line in (tmp_path / "bad.jsonl").read_text().splitlines()]
    assert (result["likes"], result["users"], result["inputs"][0]["bad_rows"]) == (2, 2, 3)
    assert [(row["line"], row["content"]) for row in saved] == [(3, "b"), (4, ",q,1"), (5, "c,r,x")]


def test_json(read):
    lines = '{"page": 12345678901234567890123, "user": 7.0}\n\n{"user": "b", "page": ["p", 1]}\n'
    assert read(lines, name="a.jsonl") == [("7", "12345678901234567890123"), ("b", "p"), ("b", "1")]
    assert read('{"a": [1, 2],\n "b": []}', name="a.json") == [("a", "1"), ("a", "2")]
    assert read('[{"user": "a", "page": "p"}]', name="a.json") == [("a", "p")]
    for bad in (
        '{"user": "c", "pa',
        '{"user": "c"}',
        '{"user": 1.5, "page": "p"}',
        '{"user": "\\ud800", "page": "p"}',
    ):
        with pytest.raises(InputError, match="line 4"):
            read(lines + bad, name="a.jsonl")


def test_parquet(read, tmp_path):
    def parquet(**columns):
        pq.write_table(pa.table(columns), tmp_path / "a[1].parquet")
        return read(name="a[1].parquet")

    assert parquet(user=[Decimal("7.00")], page=[UUID(int=1)]) == [("7", str(UUID(int=1)))]
    pd.DataFrame({"who": ["a"], "what": ["p"]}).set_index("who").to_parquet(tmp_path / "i.parquet")
    assert read(name="i.parquet") == [("a", "p")]
    assert parquet(user=[7.0], page=[7]) == [("7", "7")]
    assert parquet(user=["a", "b"], pages=[["p", "q"], []]) == [("a", "p"), ("a", "q")]
    for users, why in (
        ([2.0**60], "floating"),
        ([1.5], "floating"),
        (pa.array([2**24 + 1], "int32").cast("float32", safe=False), "floating"),
        ([np.nan], "row 1.*empty"),
        ([{"a": 1}], "struct"),
    ):
        with pytest.raises(InputError, match=why):
            parquet(user=users, page=["p"])
    with pytest.raises(InputError, match="map"):
        parquet(user=["a"], page=pa.array([[("p", 1)]], pa.map_(pa.string(), pa.int8())))
    with pytest.raises(InputError, match="cut short"):
        read((tmp_path / "a[1].parquet").read_bytes()[:-20], name="cut.parquet")

    pq.write_to_dataset(
        pa.table({"user": ["007", "a/b"], "page": ["p", "q"]}), tmp_path / "parts", ["user"]
    )
    (tmp_path / "parts" / "_SUCCESS").touch()
    assert read(name="parts") == read(name="parts/*/*.parquet") == [("007", "p"), ("a/b", "q")]


def test_matrices(read, tmp_path):
    matrix = scipy.sparse.csr_array([[0, 1], [1, 0]])
    scipy.sparse.save_npz(tmp_path / "a.npz", matrix)
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix)
    scipy.io.savemat(tmp_path / "a.mat", {"x": matrix, "y": 2.5 * matrix})
    for name in ("a.npz", "a.mtx", "a.mat:x"):
        assert sorted(read(name=name)) == [("0", "1"), ("1", "0")]
    assert sorted(read(name="a.mat:y")) == [("0", "1", 2.5), ("1", "0", 2.5)]
    with pytest.raises(InputError, match="x, y"):
        read(name="a.mat")
    with pytest.raises(InputError, match="damaged"):
        read(b"not a matrix", name="b.npz")
    for rest in ("reel general\n3 3 50\n" + "1 1 1\n" * 50, "real general\n3 3 2\n1 1 1e"):
        with pytest.raises(InputError, match="damaged"):
            read("%%MatrixMarket matrix coordinate " + rest, name="b.mtx")


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "a.mtx"])
def test_a_matrix_beyond_the_budget_is_refused_with_one_that_does(store, tmp_path, name):
    matrix, path = np.eye(700), tmp_path / name
    matrix[-1, -1] = 2
    if name == "a.npz":
        np.savez_compressed(path, matrix)
    elif name == "a.mat":
        scipy.io.savemat(path, {"first": matrix[:1, :1], "x": matrix}, do_compression=True)
        path = f"{path}:x"
    else:
        scipy.io.mmwrite(path, matrix)
    with pytest.raises(BudgetError, match=f"Loading .*{name}") as refusal:
        bigloco.ingest(store, path, memory=OVERHEAD + LEAST_MEMORY + 10**6)
    bigloco.ingest(store, path, memory=re.search(r"--memory (\w+)", str(refusal.value))[1])
    assert pairs(store) == {(str(n), str(n)): matrix[n, n] for n in range(700)}


def test_endless_line_is_refused_and_the_store_stands(store, tmp_path):
    bigloco.ingest(store, {"user": ["a"], "page": ["p"]})
    before = contents(store)
    with (tmp_path / "line.csv").open("wb") as file:
        file.write(b"user,page" * 3_000_000)
        file.truncate(10**9)
    with pytest.raises(InputError, match="line 1: it is longer than the limit"):
        bigloco.ingest(store, tmp_path / "line.csv", overwrite=True, memory="500MB")
    assert contents(store) == before


def save(path, rows):
    if path.suffix == ".parquet":
        return pq.write_table(pa.Table.from_pylist(rows), path)
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".jsonl":
            return file.writelines(json.dumps(row) + "\n" for row in rows)
        writer = csv.DictWriter(
            file, rows[0], delimiter="," if path.suffix == ".csv" else "\t", quoting=csv.QUOTE_ALL
        )
        writer.writeheader()
        return writer.writerows(rows)


def load(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with path.open(newline="", encoding="utf-8") as file:
        if path.suffix == ".jsonl":
            return list(map(json.loads, file))
        return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))


awkward = st.text(
    st.sampled_from(' \t\r\n",;|:#=07é\\') | st.characters(codec="utf-8"), min_size=1, max_size=8
)


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "parquet"])
@given(ids=st.lists(awkward, min_size=1, max_size=6, unique=True))
def test_any_id_survives_the_whole_path(tmp_path_factory, ending, ids):
    folder = tmp_path_factory.mktemp("ids")
    table, out = folder / f"in.{ending}", folder / f"out.{ending}"
    save(table, [{"user": one, "page": one, "item": one} for one in ids])
    bigloco.ingest(folder / "data.zarr", table, shutil.copy(table, folder / f"items.{ending}"))
    model = bigloco.fit(folder / "data.zarr", rank=10, penalty=1)["model"]
    bigloco.recommend(model, table, top=1, out=out, raw_ids=True)
    assert [(row["user"], row["item"]) for row in load(out)] == [(one, one) for one in ids]
