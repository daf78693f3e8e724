"""Rows of output as text, or a note of where they went."""

from collections.abc import Iterator

from bigloco.cli.tables import describe_inputs
from bigloco.cli.text import Result, arrow_rows, cell


def describe_rows(result: Result, table: str, notes: list[str]) -> Iterator[str]:
    """The rows themselves, or where they went; then how they came about."""
    yield from describe_inputs(result) if result["out"] else arrow_rows(result[table])
    place = f" in {cell(result['out'])}" if result["out"] else ""
    yield "; ".join([f"{result['rows']:,} rows{place}", *notes])
    if result.get("guarded_ids"):
        yield (
            f"{result['guarded_ids']:,} ids got a leading ' so that a spreadsheet keeps them as "
            "text; --raw-ids turns that off."
        )


def shares(counts: dict[str, int], unit: str) -> list[str]:
    return [f"{count:,} {unit} by {name}" for name, count in counts.items() if count]
