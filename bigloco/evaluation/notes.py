"""Whatever an evaluation's figures must be read with, in words."""

from collections.abc import Mapping

from bigloco.evaluation.by_time import Untimed
from bigloco.evaluation.judging import MAP
from bigloco.evaluation.lists import Lists
from bigloco.evaluation.results import MethodResult
from bigloco.evaluation.summary import listed, spelled


def notes_on_times(untimed: Untimed) -> list[str]:
    notes = []
    if untimed.sources:
        names = listed([repr(name) for name in untimed.sources])
        notes.append(
            f"The likes from {names} have no times, so all of them were used. If some were made "
            "after a purchase, the scores are too high."
        )
    if untimed.left_out:
        notes.append(
            f"{untimed.left_out:,} likes have no time, though others from their source have. They "
            "were left out, since they may come after the split."
        )
    return notes


def notes_on_history(results: Mapping[str, MethodResult]) -> list[str]:
    loco = results.get("loco")
    if loco and "by_history" in loco and not loco["settings"][0].get("purchase_rank"):
        return ["loco did not read the known purchases. For that, pass a --purchase-rank above 0."]
    return []


def notes_on_lists(
    lists: Mapping[str, Lists], results: Mapping[str, MethodResult], metric: str
) -> list[str]:
    notes = []
    if metric != MAP:
        name = min(lists, key=lambda name: lists[name].longest)
        notes.append(
            f"The lists of {name} hold at most {lists[name].longest} items, so the verdict and "
            f"the lifts use {spelled(metric)}. Deeper metrics favour the longer lists."
        )
    for name in lists:
        if missing := results[name]["without_known_pages"]["users"]:
            total = missing + results[name]["with_known_pages"]["users"]
            notes.append(
                f"{name} has no list for {missing:,} of {total:,} test users, who score 0."
            )
    if lists:
        notes.append(
            f"The figures for {listed(list(lists))} are fair only if the lists were made from the "
            "training data alone, as --write-split gives it."
        )
    return notes
