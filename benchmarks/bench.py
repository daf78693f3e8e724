"""A benchmark run: its data, made on first use, and its rows of results."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import shapes
from benchmarks.measure import Measurement, measure


def flags(options: dict) -> list[str]:
    return [
        str(part)
        for name, value in options.items()
        for part in (
            [value]
            if name == "path"
            else [f"--{name.replace('_', '-')}", value][: 1 + (value is not True)]
        )
    ]


@dataclass
class Bench:
    folder: Path
    scale: float
    peers: list[str] | None
    repeats: int
    #: A checkout of the first release, and the only shapes to run where a suite has several.
    released: Path | None = None
    shapes: tuple[str, ...] = ()
    suite: str = ""
    rows: list[dict] = field(default_factory=list)

    def path(self, name: str, size: float = 1) -> Path:
        return self.folder / f"{self.scale * size:g}-{name}"

    def tables(self, shape: str, size: float = 1) -> dict:
        """The options that ingest a shape, at `size` times the run's scale."""
        paths = {thing: self.path(f"{shape}-{thing}.parquet", size) for thing in ("page", "item")}
        for thing, path in paths.items():
            if not path.exists():
                unfinished = path.with_suffix(".tmp")
                shapes.write_parquet(
                    shapes.pairs(shapes.SHAPES[shape].scaled(self.scale * size), thing), unfinished
                )
                unfinished.rename(path)
        valued = {"pages_columns": "value=plays"} if shape == "valued" else {}
        return {"pages": paths["page"], "items": paths["item"], **valued}

    def store(self, shape: str, size: float = 1, checkout: Path | None = None) -> Path:
        """As this code writes it, or as another checkout does."""
        path = self.path(f"{shape}{'-released' * bool(checkout)}.zarr", size)
        if not path.exists():
            measure(self.command("ingest", {"store": path, **self.tables(shape, size)}), checkout)
        return path

    def ratings(self, count: int) -> tuple[Path, Path]:
        """Training ratings, and a tenth as many again to test on."""
        paths = self.path(f"ratings-{count}.parquet"), self.path(f"ratings-{count}-test.parquet")
        if not paths[1].exists():
            size = max(int(count * self.scale), 5000)
            table = shapes.ratings(size + size // 10)
            pq.write_table(table[:size], paths[0])
            pq.write_table(table[size:], paths[1])
        return paths

    def command(self, name: str, options: dict) -> list[str]:
        return [sys.executable, "-m", "bigloco", name, *flags(options), "--json"]

    def untimed(self, name: str, **options) -> dict:
        return measure(self.command(name, options)).result

    def ours(self, job: str, name: str, *, once: bool = False, **options) -> dict:
        """Time a whole process, from the files on disk to the files on disk."""
        runs = [measure(self.command(name, options)) for _ in range(1 if once else self.repeats)]
        return self.median(job, runs)

    def median(self, job: str, runs: list[Measurement]) -> dict:
        middle = sorted(runs, key=lambda run: run.seconds)[(len(runs) - 1) // 2]
        peak = max(run.peak_bytes for run in runs)
        return self.record(job, "bigloco", middle.seconds, peak, middle.result)

    def api(self, job: str, name: str, **options) -> dict:
        """Time one Python call, in a process that has already imported it."""
        run = measure(
            [sys.executable, "-m", "benchmarks.calls", name, json.dumps(options, default=str)]
        )
        return self.record(
            job, "bigloco, Python", run.result["seconds"], run.peak_bytes, run.result
        )

    def peer(self, job: str, name: str, *arguments) -> dict | None:
        who = name.partition("_")[0]
        if self.peers is not None and who not in self.peers:
            return None
        try:
            run = measure([sys.executable, "-m", "benchmarks.peers", name, *map(str, arguments)])
        except RuntimeError as error:
            self.note(self.record(job, who, None, None), f"failed: {str(error)[:70]}")
            return None
        return self.record(job, who, run.result["seconds"], run.peak_bytes, run.result)

    def record(
        self,
        job: str,
        who: str,
        seconds: float | None,
        peak: int | None = None,
        result: dict | None = None,
    ) -> dict:
        row = {
            "suite": self.suite,
            "job": job,
            "who": who,
            "seconds": seconds,
            "peak_bytes": peak,
            "note": "",
        }
        self.rows.append(row)
        print(
            f"{job}, {who}: {seconds and round(seconds, 2)} s, {peak and peak // 10**6} MB",
            file=sys.stderr,
        )
        return {"row": row, **(result or {})}

    def note(self, recorded: dict | None, text: str) -> None:
        if recorded:
            recorded["row"]["note"] = text
            print(f"  {text}", file=sys.stderr)
