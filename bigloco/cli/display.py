"""Each command's result as lines of text."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

Result = dict[str, Any]
_MOST_PAGES = 15


def printable(text: str) -> str:
    """Text that cannot steer the terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if type(value) is int else printable(str(value))


def _table(headings: Sequence[str], rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    from rich.cells import cell_len

    lines = [list(headings), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in [lines[0], ["-" * width for width in widths], *lines[1:]]:
        yield "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        ).rstrip()


def _arrow_table(table: Any) -> Iterator[str]:
    return _table(table.column_names, (row.values() for row in table.to_pylist()))


def _pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {_cell(value)}" for name, value in values.items())


def _counted(result: Result, *names: str) -> str:
    return ", ".join(
        f"{result[name]:,} {name.replace('_', ' ')}" for name in names if result.get(name)
    )


def _size(count: int) -> str:
    from bigloco.runtime.budget import format_size

    return format_size(count)


def _inputs(result: Result) -> Iterator[str]:
    for read in result["inputs"]:
        yield f"{read['option']} {_cell(read['input'])}: " + (
            _counted(
                read, "rows", "bad_rows", "repeated_headers", "framing_lines", "rows_without_time"
            )
            or "no rows"
        )
        if "columns" in read:
            header = (
                "header " + ", ".join(map(_cell, read["header"])) if read["header"] else "no header"
            )
            yield f"  {header}; " + ", ".join(
                f"{role} = {_cell(column)}" for role, column in read["columns"].items()
            )
        yield from (
            f"  above the table: {_cell(line[:80])}" for line in read.get("lines_above", [])
        )


def _store(result: Result) -> Iterator[str]:
    yield (
        _counted(result, "users", "pages", "likes", "items", "purchases", "ratings")
        or "It is empty."
    )
    yield (
        f"{result['users_with_both']:,} users have both likes and purchases; "
        f"{result['cold_users']:,} are cold."
    )
    if len(result["sources"]) > 1:
        yield "Sources of pages: " + ", ".join(map(_cell, result["sources"]))


def _model(result: Result) -> Iterator[str]:
    settings = result["settings"] | {
        name: result[name]
        for name in ("rank", "penalty", "weighting")
        if result.get(name) is not None
    }
    fitted = f"{result['method']} on {result['users']:,} warm users"
    yield f"{fitted}: {_pairs(settings)}" if settings else fitted
    if "passes" in result:
        outcome = "Converged" if result["converged"] else "Stopped"
        energy = (
            f", capturing {result['captured_energy']:.1%} of the likes' energy"
            if "captured_energy" in result
            else ""
        )
        yield f"{outcome} after pass {result['passes']}{energy}."
    if "log_posterior" in result:
        yield f"Log-posterior {result['log_posterior']:.6g}, up to a constant."
    if (tried := result["validation"]) and "map" in tried:
        yield (
            f"Validation mAP@100 {tried['map']:.4f}, against {tried['popularity_map']:.4f} for "
            f"popularity ({tried['users']:,} users)."
        )
    elif tried:
        yield f"Validation RMSE {tried['rmse']:.4f} ({tried['ratings']:,} ratings)."


def demo(result: Result) -> Iterator[str]:
    yield "A synthetic bookshop: every reader, page and book here is made up."
    yield f"ingest     {_counted(result, 'users', 'pages', 'likes', 'items', 'purchases')}"
    tried = result["validation"]
    yield (
        f"fit        rank {result['rank']}, penalty {result['penalty']:g}; mAP@100 "
        f"{tried['map']:.3f}, against {tried['popularity_map']:.3f} for popularity"
    )
    yield "recommend  for readers who have bought nothing yet:"
    for user in result["new_users"]:
        yield ""
        yield from _table(
            [f"{user['user']} likes", "and is recommended"],
            zip_longest(user["likes"], user["recommendations"], fillvalue=""),
        )


def ingest(result: Result) -> Iterator[str]:
    yield from _inputs(result)
    if dropped := _counted(result, "forgotten_users", "pruned_pages", "pruned_likes"):
        yield f"Left out: {dropped}."
    yield f"Store {_cell(result['store'])}"
    yield from _store(result)


def fit(result: Result) -> Iterator[str]:
    if result.get("dry_run"):
        yield from _plan(result, result["plan"])
    else:
        yield from _model(result)
        yield f"Model {_cell(result['model'])}"


def _plan(result: Result, plan: Result) -> Iterator[str]:
    memory, budget = _size(plan["memory_bytes"]), _size(plan["budget_bytes"])
    reading = "read once and kept" if plan["data_kept"] else "read again in each"
    place = "memory" if plan["panels_in_memory"] else "scratch"
    yield f"method   {result['method']}" + (f" at rank {result['rank']}" if result["rank"] else "")
    yield f"tunes    {', '.join(result['tunes']) or 'nothing'}"
    yield f"memory   {memory} of {budget}, on {plan['threads']} threads"
    yield f"scratch  {_size(plan['scratch_bytes']) if plan['scratch_bytes'] else 'none'}"
    yield f"passes   at most {plan['most_passes']}; the data is {reading}"
    yield f"panels   in {place}, as slabs of {plan['slab_width']} columns"
    if plan["note"]:
        yield plan["note"]
    if "rank" in result["tunes"]:
        yield "Any higher rank is planned when tuning reaches it."


def _rows(result: Result, table: str, sources: dict[str, int], unit: str) -> Iterator[str]:
    """The rows themselves, or where they went; then how they came about."""
    yield from _inputs(result) if result["out"] else _arrow_table(result[table])
    place = f" in {_cell(result['out'])}" if result["out"] else ""
    shares = [f"{count:,} {unit} by {name}" for name, count in sources.items() if count]
    yield "; ".join([f"{result['rows']:,} rows{place}", *shares])
    if result.get("guarded_ids"):
        yield (
            f"{result['guarded_ids']:,} ids got a leading ' so that a spreadsheet keeps them as "
            "text; --raw-ids turns that off."
        )


def recommend(result: Result) -> Iterator[str]:
    yield from _rows(result, "recommendations", result["users_by_source"], "users")
    if result["unknown_pages"]:
        yield f"{result['unknown_pages']:,} likes of unknown pages were dropped."
    if result.get("resumed_parts"):
        yield (
            f"{result['resumed_parts']:,} of {result['parts']:,} parts were done already, and "
            "are not counted above."
        )


def predict(result: Result) -> Iterator[str]:
    return _rows(result, "predictions", result["rows_by_source"], "pairs")


def explain(result: Result) -> Iterator[str]:
    name = f" ({_cell(result['item_name'])})" if result.get("item_name") else ""
    yield (
        f"User {_cell(result['user'])}, item {_cell(result['item'])}{name}: score "
        f"{result['score']:.4g} from {result['source']}"
    )
    pages = sorted(result["pages"], key=lambda page: -abs(page["contribution"]))
    rows = [
        [page["contribution"], page["page"], page["source"], page.get("name", "")]
        for page in pages[:_MOST_PAGES]
    ]
    if rest := pages[_MOST_PAGES:]:
        rows.append(
            [sum(page["contribution"] for page in rest), f"{len(rest):,} other pages", "", ""]
        )
    if result["baseline"]:
        rows.append([result["baseline"], "the same for every user", "", ""])
    width = 3 + any(row[3] for row in rows)
    yield from _table(
        ["contribution", "page", "source", "name"][:width], (row[:width] for row in rows)
    )
    if not result["additive"]:
        yield "This model is not linear: each figure is what the score loses without that page."
    if result["unknown_pages"]:
        yield f"{len(result['unknown_pages']):,} of the user's pages are unknown to the model."


def evaluate(result: Result) -> Iterator[str]:
    def shown(value: Any) -> str:
        if not value:
            return "-"
        return f"{value['mean']:.4f}" + ("" if value["ci95"] is None else f" ±{value['ci95']:.4f}")

    methods = result["methods"]
    metrics = dict.fromkeys(name for method in methods.values() for name in method["metrics"])
    rows = [
        [name, *(shown(method["metrics"].get(name)) for method in methods.values())]
        for name in metrics
    ]
    strangers = [
        None if name == "popularity" else method["without_known_pages"]
        for name, method in methods.items()
    ]
    rows.append(
        ["users with no known page", *(group["users"] if group else "-" for group in strangers)]
    )
    rows.append(["  their map@100", *(shown(group and group["map@100"]) for group in strangers)])
    rows += [
        [f"{step} seconds", *(f"{m[f'{step}_seconds']:.2f}" for m in methods.values())]
        for step in ("tuning", "fit")
    ]
    yield f"Split by {result['split']}, {len(result['folds'])} folds; ± is a 95% interval."
    yield from _table(["", *methods], rows)
    if "report" in result:
        yield f"Report {_cell(result['report'])}"


def update(result: Result) -> Iterator[str]:
    if result["action"] == "incremental":
        yield (
            f"Updated for {result['changed_users']:,} changed users. Since the last full fit, "
            f"likes have grown by {result['growth']:.2%} and drifted by {result['drift']:.2%}."
        )
    else:
        yield (
            "The model is up to date."
            if result["action"] == "none"
            else f"Refitted, because {result['reason']}."
        )


def export(result: Result) -> Iterator[str]:
    yield (
        f"{_counted(result, 'items', 'pages', 'users')}, each with {result['dimensions']} "
        f"dimensions, in {_cell(result['out'])}"
    )


def info(result: Result) -> Iterator[str]:
    yield (
        f"{result['kind'].title()} {_cell(result['path'])}, format version "
        f"{result['format_version']}, {_size(result['bytes'])}"
    )
    if result["kind"] == "store":
        yield from _store(result)
    else:
        yield from _model(result)
        yield _counted(result, "pages", "likes", "items", "purchases")


def verify(result: Result) -> Iterator[str]:
    yield f"All {result['chunks']:,} chunks of {_cell(result['path'])} are intact."
