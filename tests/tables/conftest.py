import pytest

import bigloco
from bigloco.kernels.text import Text
from bigloco.tables import schema
from bigloco.tables.reader import open_reader


@pytest.fixture
def write(tmp_path):
    def path_of(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return path_of


@pytest.fixture
def read(tmp_path, write):
    """The rows of a file, which is first given `content`, or of any other table."""

    def rows(content=None, kind=schema.PAGES, name="likes.csv", **settings):
        data = tmp_path / name if content is None else content
        data = write(name, data) if isinstance(data, str | bytes) else data
        with open_reader() as reader:
            batches = list(reader.read(bigloco.Source(data, **settings), kind))
        found = []
        for batch in batches:
            batch.pop("unpaired", None)
            columns = [c.to_list() if isinstance(c, Text) else c.tolist() for c in batch.values()]
            found += zip(*columns, strict=True)
        return found

    return rows
