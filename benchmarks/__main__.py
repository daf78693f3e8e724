import compileall
import json
from pathlib import Path

import click

import bigloco
from benchmarks import history, ingestion, plain, scaling, serving, suites, sweep, tables
from benchmarks.bench import Bench

SUITES = {
    one.__name__: one
    for one in (
        plain.plain, suites.fit, suites.memory, suites.ingest, ingestion.ids, suites.scoring,
        history.purchases, serving.lists, suites.update, suites.tuning, suites.ratings,
        scaling.threads, scaling.workers, scaling.traffic, suites.kernel, sweep.awkward,
        sweep.methods, sweep.commands, suites.billion,
    )
}  # fmt: skip
_LISTING = "\b\n" + "\n".join(f"{name:10}{one.__doc__}" for name, one in SUITES.items())


@click.command(epilog=_LISTING)
@click.argument("names", nargs=-1, type=click.Choice(list(SUITES)), metavar="[SUITE]...")
@click.option("--scale", default=1.0, help="Shrink every input by this factor.")
@click.option(
    "--data", default=".benchmark-data", type=Path, help="Where inputs and results.json are kept."
)
@click.option("--peers", help="Only these, such as sklearn,mkl; or none.")
@click.option("--repeats", default=3, help="Our short jobs report the median of this many runs.")
@click.option("--shapes", default="", help="Only these, such as wide,tall, in `plain` and `fit`.")
@click.option("--released", type=Path, help="A checkout of 0.1.0, to run beside this one.")
@click.option("--plot", type=Path, help="Draw every result kept so far into this image.")
def main(
    names: tuple[str, ...],
    scale: float,
    data: Path,
    peers: str | None,
    repeats: int,
    shapes: str,
    released: Path | None,
    plot: Path | None,
) -> None:
    """Time bigloco beside its peers. By default, every suite but `billion` runs."""
    data.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(Path(bigloco.__file__).parent, quiet=1)  # As an install would.
    bench = Bench(data.resolve(), scale, peers.split(",") if peers else None, repeats)
    bench.released, bench.shapes = released, tuple(filter(None, shapes.split(",")))
    saved = data / "results.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    bench.untimed("demo")  # Compiles the main kernels.
    for name in names or list(SUITES)[:-1]:
        bench.suite, bench.rows = name, []
        SUITES[name](bench)
        results[name] = bench.rows
        saved.write_text(json.dumps(results))
        click.echo(f"\n## {name}\n\n{SUITES[name].__doc__}\n\n{tables.markdown(bench.rows)}")
    if plot:
        tables.plot([row for name in SUITES for row in results.get(name, [])], plot)


main()
