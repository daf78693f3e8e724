"""Which column plays which role."""

import re
from dataclasses import dataclass

from bigloco.errors import InputError
from bigloco.tables.source import Source

#: The usual names of each role, less any "id" at the end. The first outranks the others.
_USUAL = {
    "user": "user uid u customer member account visitor reader buyer client person shopper "
    "username kunde kunden benutzer nutzer mitglied utilisateur membre usuario usuário cliente "
    "utente gebruiker klant",
    "origin": "from source src fromnode user1 usera id1 node1 numericid1 follower trustor",
    "page": "page tag like liked likedpage feature interest group friend topic keyword seite "
    "seiten interesse pagina página etiqueta",
    "friend": "friend to target dst tonode user2 userb id2 node2 numericid2 followee trustee "
    "freund",
    "item": "item iid product sku article artist movie film book song track game asin isbn "
    "purchase purchased bought artikel produkt produit producto produto prodotto articolo",
    "rating": "rating ratingvalue rate stars score overall bewertung",
    "value": "value weight count plays playcount quantity",
    "time": "time timestamp ts date datetime createdat created eventtime purchasedat likedat "
    "ratedat purchasetime purchasedate orderdate datum zeitstempel fecha",
    "name": "name title label tagvalue tagname pagename itemname productname movietitle",
}
USUAL_NAMES = {role: words.split() for role, words in _USUAL.items()}
USUAL_NAMES["id"] = ["id", *USUAL_NAMES["page"], *USUAL_NAMES["item"]]
USUAL_NAMES["feature"] = ["feature", "genre", "category", *USUAL_NAMES["page"]]
ID_ROLES = ("user", "page", "friend", "item", "id", "feature")
_ROW_NUMBERS = ("", "id", "index", "row", "unnamed0", "unnamed01", "indexlevel0")


def plain(name: str) -> str:
    """A column's name without case or punctuation."""
    return re.sub(r"[\W_]+", "", name.lower())


def _rank(name: str, role: str) -> int | None:
    """How well a name suits a role: lower is better, None is not at all."""
    word = plain(name)
    bare = re.sub(
        r"^id(?=...)|(?<=..)(ids?|[ug]uid|code|key|no|nr|number|nummer|ref|hash)$", "", word
    )
    for spelling in (word, bare, bare.removesuffix("s")):
        if spelling in USUAL_NAMES[role]:
            # "userID" beats "username", and "tagID" beats "tag".
            return 2 * (spelling != USUAL_NAMES[role][0]) + ("id" not in word)
    return None


def usual_role(name: str) -> str | None:
    return next((role for role in USUAL_NAMES if _rank(name, role) is not None), None)


@dataclass(frozen=True)
class Schema:
    """The roles in one kind of table, in their usual order."""

    option: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def advice(self) -> str:
        """How to settle a doubt about the columns."""
        roles = ",".join(f"{role}=COLUMN" for role in self.required)
        return f"Rearrange it, or name its columns: {self.option}-columns {roles}"

    def _rank(self, name: str, role: str) -> int | None:
        """Between friends, the user may also be named as where a link comes from."""
        rank = _rank(name, role)
        return (
            _rank(name, "origin")
            if rank is None and role == "user" and "friend" in self.required
            else rank
        )

    def named_roles(self, names: list[str]) -> int:
        """How many of the required roles have a column with a usual name."""
        # Alone on its line, a word such as "book" could just as well be an id.
        worst = 2 if len(names) == 1 else 3
        ranks = [[self._rank(name, role) for name in names] for role in self.required]
        return sum(any(rank is not None and rank <= worst for rank in row) for row in ranks)

    def find_columns(
        self, source: Source, label: str, names: list[str] | None, width: int
    ) -> dict[str, int]:
        """Each role's position: as the user chose, else by its usual names, else by order."""
        chosen = self._choices(source)
        found = {
            role: self._position(column, label, names, width)
            for role, column in chosen.items()
            if column
        }
        for role in (*self.required, *{"time"}.intersection(self.optional)):
            if role not in chosen and (position := self._by_name(role, label, names, found)):
                found[role] = position[0]
        free = [position for position in range(width) if position not in found.values()]
        if missing := [role for role in self.required if role not in found]:
            free = self._by_order(missing, free, label, names, found)
        for role in self.required:
            if role not in found and not free:
                raise InputError(
                    f"{label} has {width} column{'s' * (width != 1)}, and none is left for the "
                    f"{role}: {self.option} needs {', '.join(self.required)}. If the columns were "
                    "split wrongly, pass --delimiter."
                )
            found[role] = found[role] if role in found else free.pop(0)
        return {role: found[role] for role in (*self.required, *self.optional) if role in found}

    def _by_order(
        self,
        missing: list[str],
        free: list[int],
        label: str,
        names: list[str] | None,
        found: dict[str, int],
    ) -> list[int]:
        """The columns for the roles that no name settled, unless their order cannot be trusted."""
        alone = len(self.required) == 1
        if names and len(free) > len(missing):
            if alone and "id" in map(plain, names):
                return [list(map(plain, names)).index("id")]
            likely = [
                position
                for position in free
                if usual_role(names[position]) not in ("time", "value", "rating")
                and plain(names[position]) not in _ROW_NUMBERS
            ]
            free = likely if len(likely) >= len(missing) else free
        if len(free) > len(missing):
            order = [
                found[role] if role in found else free[missing.index(role)]
                for role in self.required
            ]
            if order != sorted(order) or (alone and not names):
                shown = [repr(names[at]) if names else f"column {at + 1}" for at in free[:2]]
                raise InputError(
                    f"In {label}, either {shown[0]} or {shown[1]} could be the {missing[0]}. "
                    f"Say which with {self.option}-columns {missing[0]}=COLUMN; "
                    "for whole lines, pass --delimiter tab."
                )
        return free

    def _choices(self, source: Source) -> dict[str, str]:
        chosen, roles = source.chosen_columns(), (*self.required, *self.optional)
        if unknown := [role for role in chosen if role not in roles]:
            raise InputError(
                f"{self.option} has no role {unknown[0]!r}. Its roles are {', '.join(roles)}."
            )
        return chosen

    def _position(self, column: str, label: str, names: list[str] | None, width: int) -> int:
        for spelling in (str, plain):
            if names and spelling(column) in map(spelling, names):
                return list(map(spelling, names)).index(spelling(column))
        if column.isdecimal() and 1 <= int(column) <= width:
            return int(column) - 1
        has = f"Its columns are {', '.join(names)}" if names else f"Use a number from 1 to {width}"
        raise InputError(f"{label} has no column {column!r}. {has}.")

    def _by_name(
        self, role: str, label: str, names: list[str] | None, found: dict[str, int]
    ) -> list[int]:
        ranks = {
            position: rank
            for position, name in enumerate(names or [])
            if position not in found.values() and (rank := self._rank(name, role)) is not None
        }
        best = [position for position, rank in ranks.items() if rank == min(ranks.values())]
        if len(best) > 1 and role != "time" and names:
            raise InputError(
                f"In {label}, either {names[best[0]]!r} or {names[best[1]]!r} could be the {role}. "
                f"Say which: {self.option}-columns {role}={names[best[0]]}"
            )
        return best


PAGES = Schema("--pages", ("user", "page"), ("value", "time"))
FRIENDS = Schema("--friends", ("user", "friend"), ("value", "time"))
ITEMS = Schema("--items", ("user", "item"), ("value", "time"))
RATINGS = Schema("--ratings", ("user", "item", "rating"), ("time",))
