import pytest


@pytest.fixture
def small_tasks(monkeypatch):
    """A few rows to a task, a chunk and a block, so that small data crosses every kind of edge."""
    monkeypatch.setattr("bigloco.ingestion.workers.FEWEST_ROWS", 4)
    monkeypatch.setattr("bigloco.store.arrays.CHUNK_BYTES", 256)
    monkeypatch.setattr("bigloco.store.matrix.BLOCK_SIZE", 64)
