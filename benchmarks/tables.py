"""Rows of results as Markdown, and as a plot."""

from pathlib import Path


def _seconds(row: dict | None) -> str:
    return f"{row['seconds']:.3g}" if row and row["seconds"] else ""


def _megabytes(row: dict) -> str:
    return f"{row['peak_bytes'] / 1e6:,.0f}" if row["peak_bytes"] else ""


def table(headings: list[str], lines: list[list[str]]) -> str:
    return "\n".join(
        "| " + " | ".join(line) + " |" for line in [headings, ["---"] * len(headings), *lines]
    )


def markdown(rows: list[dict]) -> str:
    ours = {row["job"]: row for row in rows if row["who"] == "bigloco"}
    if not any(job.endswith(", small") for job in ours):
        lines = []
        for row in rows:
            compared = not row["who"].startswith("bigloco") and row["seconds"]
            ratio = f"{row['seconds'] / ours[row['job']]['seconds']:.1f}×" if compared else ""
            lines.append(
                [row["job"], row["who"], _seconds(row), _megabytes(row), ratio, row["note"]]
            )
        return table(["Job", "Tool", "Seconds", "Peak MB", "Our speed-up", "Notes"], lines)
    lines = []
    for job in dict.fromkeys(job.rpartition(",")[0] for job in ours):
        small, large = (
            {row["who"]: row for row in rows if row["job"] == f"{job}, {size}"}
            for size in ("small", "large")
        )
        times = [" / ".join(_seconds(size.get(who)) for size in (small, large)) for who in small]
        peer = f"{list(small)[2]}: {times[2]}" if len(times) > 2 else ""
        lines.append(
            [
                job,
                *times[:2],
                " / ".join(_megabytes(size["bigloco"]) for size in (small, large)),
                peer,
            ]
        )
    return table(["Job, small / large", "Command, s", "Python, s", "Peak MB", "Peer, s"], lines)


def plot(rows: list[dict], path: Path) -> None:
    """Our time beside the peers', for every job that has a peer."""
    from matplotlib.figure import Figure

    timed = [
        row
        for row in rows
        if row["seconds"] and row["suite"] in ("plain", "fit", "ingest", "scoring", "ratings")
    ]
    raced = dict.fromkeys(
        (row["suite"], row["job"]) for row in timed if not row["who"].startswith("bigloco")
    )
    figure = Figure((9, 1.75 * -(-len(raced) // 2)), layout="constrained")
    for number, (suite, job) in enumerate(raced, 1):
        bars = [row for row in timed if (row["suite"], row["job"]) == (suite, job)]
        axes = figure.add_subplot(-(-len(raced) // 2), 2, number)
        colours = ["#0072b2" if row["who"] == "bigloco" else "#b0b0b0" for row in bars]
        drawn = axes.barh(
            [row["who"] for row in bars], [row["seconds"] for row in bars], color=colours
        )
        axes.bar_label(drawn, [f"{_seconds(row)} s" for row in bars], padding=3)
        axes.set_title(f"{suite}: {job}", loc="left", fontweight="bold")
        axes.set(
            xticks=[],
            xlim=(0, 1.2 * max(row["seconds"] for row in bars)),
            ylim=(len(bars) - 0.5, -0.5),
        )
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90)
