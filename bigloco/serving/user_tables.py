"""The options that say whom to score."""

from dataclasses import dataclass, replace
from typing import Any

from bigloco.errors import InputError
from bigloco.model.facts import ModelFacts
from bigloco.serving.output import tables_only
from bigloco.tables.likes import Inputs, open_likes, open_purchases
from bigloco.tables.reader import Reader


@dataclass(frozen=True)
class UserTables:
    """Tables and keywords, as the user gave them."""

    pages: Any = None
    friends: Any = None
    profiles: Any = None
    items: Any = None
    ratings: Any = None
    #: "cold", "all", or a table or list of a store's users.
    users: Any = None
    exclude: Any = None

    @property
    def has_likes(self) -> bool:
        return any(table is not None for table in (self.pages, self.friends, self.profiles))

    @property
    def has_purchases(self) -> bool:
        return self.items is not None or self.ratings is not None

    @property
    def lists_users(self) -> bool:
        keyword = isinstance(self.users, str) and self.users in ("cold", "all")
        return self.users is not None and not keyword

    @property
    def files(self) -> list[Any]:
        """The options that may name files."""
        listed = tables_only(self.users) if self.lists_users else []
        purchases = [self.items, self.ratings, self.exclude]
        return [self.pages, self.friends, self.profiles, *purchases, *listed]

    def check(self, store: object) -> None:
        if self.has_likes if store is not None else not (self.has_likes or self.has_purchases):
            raise InputError(
                "Give either --pages (or --friends, --profiles or --items) or --store, to say "
                "whom to score. Of those, only --items can go with --store."
            )
        if self.users is not None and store is None:
            raise InputError("--users chooses among a store's users, so it needs --store.")

    def open(self, reader: Reader, facts: ModelFacts) -> dict[str, Inputs]:
        """Those of "likes", "items" and "ratings" that have rows, read as the model's own were."""
        if facts.is_warm and self.has_likes:
            raise InputError(
                f"A {facts.method} model scores the users that it was fitted on and reads no "
                "pages. Pass --store instead."
            )
        found = {
            "likes": open_likes(
                reader,
                pages=self.pages,
                friends=self.friends,
                profiles=self.profiles,
                sources=facts.sources,
                readings=facts.readings,
            )
        }
        purchases = open_purchases(
            reader,
            items=self.items,
            ratings=self.ratings,
            readings=facts.readings,
            rated_items=facts.min_rating is not None,
        )
        for kind in ("items", "ratings"):
            pieces = [piece for piece in purchases.pieces if piece.kind == kind]
            found[kind] = replace(purchases, pieces=pieces)
        if found["ratings"].pieces and "purchases" in facts.inputs and facts.min_rating is None:
            raise InputError(
                "The model was not fitted on ratings, so it cannot tell which are low. Pass the "
                "items that the users liked as --items."
            )
        return {name: inputs for name, inputs in found.items() if inputs.pieces}
