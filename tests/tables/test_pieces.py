"""Tables read as pieces, in any process, and the formats that other libraries keep."""

import csv
import io
import json
import pickle
import sys

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import sparse
import zarr
from hypothesis import given
from hypothesis import strategies as st

from bigloco.errors import InputError
from bigloco.tables.likes import Report, open_likes
from bigloco.tables.reader import Reader
from bigloco.tables.source import Source, sources_of


def read_apart(table, bad_rows=None):
    """Read copies of the pieces, last first, as other processes would."""
    inputs = open_likes(Reader(bad_rows), pages=table, may_add=True)
    results = []
    for piece in reversed(inputs.pieces):
        report = Report()
        batches = list(pickle.loads(pickle.dumps(piece)).read(report))
        results.insert(0, (piece, batches, pickle.loads(pickle.dumps(report))))
    for piece, _, report in results:
        inputs.settle(piece, report)
    batches = [batch for _, some, _ in results for batch in some]
    rows = [
        row for b in batches for row in zip(b.owners.to_list(), b.things.to_list(), strict=True)
    ]
    return rows, len(inputs.pieces)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("bigloco.tables.parts.PART_BYTES", 400)
    monkeypatch.setattr("bigloco.tables.streams._CHUNK_BYTES", 150)


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_pieces_give_every_row_and_the_right_lines(small_pieces, tmp_path, ending):
    rows = [
        (f"u{n}", "two\nlines" if n == 100 else "" if n % 90 == 89 else f"é{n}") for n in range(300)
    ]
    frame, path = pd.DataFrame(rows, columns=["user", "page"]), tmp_path / f"a.{ending}"
    if ending == "csv":
        frame.to_csv(path, index=False, lineterminator="\r\n")
    elif ending == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_parquet(path, row_group_size=40)
    saved = io.BytesIO()
    found, pieces = read_apart(path, saved)
    assert found == [row for row in rows if row[1]]
    assert pieces > 4
    places = [91, 182, 272] if ending == "csv" else [90, 180, 270]
    unit = "row" if ending == "parquet" else "line"
    assert [json.loads(line)[unit] for line in saved.getvalue().splitlines()] == places
    with pytest.raises(InputError, match=f"{unit} {places[0]}: the page id is empty"):
        read_apart(path)


def test_a_cell_longer_than_the_window_is_never_cut_silently(small_pieces, write):
    path = write("a.csv", "user,page\n" + "a,p\n" * 50 + 'b,"' + "c,q\n" * 500 + '"\n')
    with pytest.raises(InputError, match="line 52: a quoted cell runs over"):
        read_apart(path, io.BytesIO())


def test_an_undecodable_byte_is_placed_in_any_piece(small_pieces, write):
    with pytest.raises(InputError, match="line 402: byte 0xe9"):
        read_apart(write("a.csv", b"user,page\n" + b"a,p\n" * 400 + b"\xe9,p\n"))


cell = st.text(' \t\r\n",;:#a7é\\', min_size=1, max_size=5).filter(lambda text: text != "\\N")


@pytest.mark.parametrize("delimiter", [",", "\t", "::", " "])
@given(rows=st.lists(st.tuples(cell, cell, st.booleans()), min_size=1, max_size=30))
def test_any_cell_survives_quotes_and_padding(small_pieces, write, delimiter, rows):
    def written(text, padded):
        out = io.StringIO()
        csv.writer(out, quoting=csv.QUOTE_ALL, lineterminator="").writerow([text])
        return " " * padded + (text if text.isalnum() else out.getvalue()) + " " * padded

    lines = [delimiter.join(written(one, padded) for one in pair) for *pair, padded in rows]
    path = write("a.txt", "\n".join([f"user{delimiter}page", *lines]))
    source = Source(path, delimiter=delimiter, backslash_escapes=False)
    assert read_apart(source)[0] == [row[:2] for row in rows]


MATRIX = scipy.sparse.random_array((23, 17), density=0.2, rng=0, dtype=np.float32).tocsr()
ENTRIES = sorted((str(i), str(j), value) for (i, j), value in MATRIX.todok().items())


def test_users_own_arrays(read, tmp_path, monkeypatch):
    monkeypatch.setattr("bigloco.tables.matrices._BATCH_ENTRIES", 10)
    root = zarr.open_group(tmp_path / "mine.zarr")
    root.create_array("dense", data=MATRIX.toarray(), chunks=(5, 4))
    for name, matrix in (("X", MATRIX), ("by_column", MATRIX.tocsc())):
        facts = {"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape}
        group = root.create_group(name, attributes=facts)
        for part in ("data", "indices", "indptr"):
            group.create_array(part, data=getattr(matrix, part), chunks=(16,))
        assert sorted(read(name=f"mine.zarr/{name}")) == sorted(read(group)) == ENTRIES
    assert sorted(read(name="mine.zarr/dense")) == sorted(read(root["dense"])) == ENTRIES
    assert sorted(read(sources_of([MATRIX.todok()])[0].data)) == ENTRIES
    assert len(sources_of(MATRIX.todok())) == 1
    blocks = dask.array.from_array(MATRIX.toarray(), chunks=(12, 9))
    for kind in (sparse.COO, scipy.sparse.csr_array):
        assert sorted(read(blocks.map_blocks(kind))) == ENTRIES
    with pytest.raises(InputError, match="holds X, by_column, dense"):
        read(name="mine.zarr")
    root["X/indptr"][3] = 10**6
    with pytest.raises(InputError, match="damaged"):
        read(name="mine.zarr/X")


def test_lazy_frames_records_and_named_sources(read):
    columns = {"user": ["a", "b"], "pages": [["p", "q"], ["r"]]}
    rows = [("a", "p"), ("a", "q"), ("b", "r")]
    assert read(pl.LazyFrame(columns)) == read(pl.DataFrame(columns)) == rows
    assert read(dask.dataframe.from_pandas(pd.DataFrame(rows, columns=["user", "page"]), 2)) == rows
    assert read([{"user": user, "page": page} for user, page in rows]) == rows
    with pytest.raises(InputError, match="Cannot compute the LazyFrame"):
        read(pl.LazyFrame(columns).select("absent"))
    named = {"tags": pl.LazyFrame(columns), "groups": columns, "counts": MATRIX}
    assert open_likes(Reader(), pages=named, may_add=True).sources == list(named)


def test_users_without_pages_are_reported(write, tmp_path):
    pq.write_table(pa.table({"user": ["0", "1"], "page": [["p"], []]}), tmp_path / "a.parquet")
    for table in (
        tmp_path / "a.parquet",
        write("a.jsonl", '{"user": 0, "page": ["p"]}\n{"user": 1, "page": null}\n'),
        Source(write("a.csv", "user,page,n\n0,p,2\n1,,\n"), None, "value=n", list_separator="|"),
        np.array([[1, 0], [0, 0]]),
    ):
        batches = list(open_likes(Reader(), pages=table, sources=["pages"]).batches())
        assert [user for batch in batches for user in batch.owners.to_list()] == ["0"]
        assert [user for batch in batches for user in batch.unpaired.to_list()] == ["1"]


LIKES = pa.table({"user": ["a", "b", "c", "d"], "page": ["p", "p", "q", "q"]})


def delta_table(folder):
    import deltalake

    deltalake.write_deltalake(folder / "t", LIKES, partition_by="page")
    deltalake.DeltaTable(folder / "t").delete("user = 'b'")
    return folder / "t"


def iceberg_table(folder):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("c", uri="sqlite://", warehouse=f"file://{folder}")
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", LIKES.schema)
    table.append(LIKES)
    table.delete("user = 'b'")
    catalog.close()
    return folder / "n" / "t"


@pytest.mark.parametrize(
    ("make", "library", "extra"),
    [(delta_table, "deltalake", "delta"), (iceberg_table, "pyiceberg.table", "iceberg")],
)
def test_deleted_rows_of_lakes_stay_deleted(tmp_path, monkeypatch, make, library, extra):
    top = make(tmp_path)
    assert sorted(read_apart(top)[0]) == [("a", "p"), ("c", "q"), ("d", "q")]
    for path in (f"{top}/**/*.parquet", next(top.glob("[pd]a*")), top.parent):
        with pytest.raises(InputError, match="deleted rows"):
            read_apart(path)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=rf"bigloco\[{extra}\]"):
        read_apart(top)


def test_long_ids_make_short_batches(tmp_path):
    table = pa.table({"user": ["u" * 5000] * 5000, "page": range(5000)})
    pq.write_table(table, tmp_path / "a")
    for data in (table, tmp_path / "a"):
        batches = open_likes(Reader(), pages=data, may_add=True).batches()
        assert max(batch.owners.data.nbytes for batch in batches) <= 8 << 20
