"""`bigloco fit`."""

from collections.abc import Iterator

import click

from bigloco.cli import parameters
from bigloco.cli.command import define
from bigloco.cli.fit_options import MAIN_OPTIONS, method_option, setting_sections
from bigloco.cli.text import Result, cell, named_values, size
from bigloco.configs.registry import METHODS

_SHOWN_IF_USED = ("dimensions", "half_life", "friends_of_friends", "purchase_rank")


def describe_model(result: Result) -> Iterator[str]:
    settings = {
        name: value
        for name, value in result["settings"].items()
        if name != "purchase_weights" and (value or name not in _SHOWN_IF_USED)
    } | {
        name: result[name]
        for name in ("rank", "penalty", "weighting", "min_rating")
        if result.get(name) is not None
    }
    if days := settings.get("half_life"):
        settings["half_life"] = f"{days:g}d"
    fitted = f"{result['method']} on {result['users']:,} warm users"
    yield f"{fitted}: {named_values(settings)}" if settings else fitted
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
        if beyond := tried.get("rank_beyond_memory"):
            yield f"Memory limited this model: rank {beyond} did not fit."
    elif tried:
        yield f"Validation RMSE {tried['rmse']:.4f} ({tried['ratings']:,} ratings)."


def _plan(result: Result, plan: Result) -> Iterator[str]:
    memory, budget = size(plan["memory_bytes"]), size(plan["budget_bytes"])
    reading = "read once and kept" if plan["data_kept"] else "read again in each"
    place = "memory" if plan["panels_in_memory"] else "scratch"
    yield f"method   {result['method']}" + (f" at rank {result['rank']}" if result["rank"] else "")
    yield f"tunes    {', '.join(result['tunes']) or 'nothing'}"
    yield f"memory   {memory} of {budget}, on {plan['threads']} threads"
    yield f"scratch  {size(plan['scratch_bytes']) if plan['scratch_bytes'] else 'none'}"
    yield f"passes   at most {plan['most_passes']}; the data is {reading}"
    yield f"panels   in {place}, as slabs of {plan['slab_width']} columns"
    if plan["note"]:
        yield plan["note"]
    if "rank" in result["tunes"]:
        yield "Any higher rank is planned when tuning reaches it."


def _show(result: Result) -> Iterator[str]:
    if result.get("dry_run"):
        yield from _plan(result, result["plan"])
    else:
        yield from describe_model(result)
        yield f"Model {cell(result['model'])}"


command = define(
    "fit",
    "Fit a model, tuning whatever is not given.",
    _show,
    {
        "Main options": [
            parameters.store,
            click.option(
                "--model", metavar="PATH", help="[default: data.model.zarr, beside data.zarr]"
            ),
            click.option(
                "--method", type=click.Choice(list(METHODS)), default="loco", show_default=True
            ),
            *map(method_option, MAIN_OPTIONS),
        ],
        "Machine": [
            parameters.resources,
            click.option(
                "--dry-run", is_flag=True, help="Print the plan: memory, scratch space and passes."
            ),
        ],
        **setting_sections(without=MAIN_OPTIONS),
    },
)
