"""Ingest with more ids than memory holds."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import shapes
from benchmarks.bench import Bench


def _long_ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    """Distinct ids of 15 to 35 bytes."""
    digits = pc.utf8_lpad(
        pa.array(numbers * 2_654_435_761 % 9_999_999_967).cast(pa.string()), 10, "0"
    )
    tails = pa.array(["x" * length for length in range(21)]).take(numbers % 21)
    return pc.binary_join_element_wise(prefix, digits, tails, "")


def many_ids(users: int, pages: int) -> Iterator[pa.Table]:
    """Every user and page at least once, and half as many likes again of popular pages."""
    rng, step = np.random.default_rng(0), 500_000
    for first in range(0, pages, step):
        rare = np.arange(first, min(first + step, pages))
        popular = np.exp(rng.random(len(rare) // 2) * np.log(pages)).astype(int) - 1
        likers = np.r_[rare % users, rng.integers(0, users, len(popular))]
        yield pa.table(
            {"user": _long_ids("user-", likers), "page": _long_ids("page-", np.r_[rare, popular])}
        )


def ids(bench: Bench) -> None:
    """12M pages and 4M users, with ids of 15 to 35 bytes, within 700MB."""
    table = bench.path("many-ids.parquet")
    if not table.exists():
        shapes.write_parquet(many_ids(int(4e6 * bench.scale), int(12e6 * bench.scale)), table)
    options = {"store": bench.path("many-ids.zarr"), "pages": table, "overwrite": True}
    for budget in ("700MB", "450MB"):
        done = bench.ours(f"many ids, {budget}", "ingest", once=True, memory=budget, **options)
        bench.note(done, f"{done['users']:,} users, {done['pages']:,} pages")
