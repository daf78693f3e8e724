"""Adds to a LoCo model the terms that its settings ask for. `fit` and `update` both end here."""

from dataclasses import replace

from bigloco.linalg.plan import Needs
from bigloco.linalg.workspace import Workspace
from bigloco.methods.whole_life.borrowing import borrow, with_borrowing
from bigloco.methods.whole_life.history import fit_history, with_history
from bigloco.model.facts import Settings
from bigloco.model.model import Model
from bigloco.training.data import Training


def with_terms(needs: Needs, data: Training, purchase_rank: int, borrows: bool = True) -> Needs:
    """LoCo's needs, plus those of `add_terms`."""
    needs = with_history(needs, data, purchase_rank) if purchase_rank else needs
    return with_borrowing(needs, data) if borrows and data.store.has("item_features") else needs


def add_terms(model: Model, data: Training, space: Workspace, settings: Settings) -> Model:
    if rank := settings.get("purchase_rank"):
        model = replace(model, history=fit_history(data, space, rank, settings["purchase_weights"]))
    if (weight := settings.get("feature_weight")) and data.store.has("item_features"):
        model = borrow(model, data, space, weight)
    return model
