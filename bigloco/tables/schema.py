"""The roles in each kind of table, and the usual names of their columns."""

import re
from collections.abc import Set
from dataclasses import dataclass
from functools import lru_cache

#: The usual names of each role, less any "id" at the end. The first outranks the others.
_USUAL = {
    "user": "user uid u customer member account visitor reader buyer client person shopper "
    "username kunde kunden benutzer nutzer mitglied utilisateur membre usuario usuário cliente "
    "utente gebruiker klant reviewer listener player subscriber",
    "origin": "from source src fromnode user1 usera id1 node1 numericid1 follower trustor",
    "page": "page tag like liked likedpage feature interest group friend topic keyword seite "
    "seiten interesse pagina página etiqueta",
    "friend": "friend to target dst tonode user2 userb id2 node2 numericid2 followee trustee "
    "freund",
    "item": "item iid product sku article artist movie film book song track game asin isbn "
    "purchase purchased bought artikel produkt produit producto produto prodotto articolo",
    "rating": "rating ratingvalue rate stars score overall bewertung",
    "value": "value weight count plays playcount quantity qty menge anzahl",
    "time": "time timestamp ts date datetime createdat created eventtime purchasedat likedat "
    "ratedat purchasetime purchasedate orderdate datum zeitstempel fecha "
    "invoicedate reviewtime unixreviewtime",
    "name": "name title label tagvalue tagname pagename itemname productname movietitle",
}
USUAL_NAMES = {role: words.split() for role, words in _USUAL.items()}
USUAL_NAMES["id"] = ["id", *USUAL_NAMES["page"], *USUAL_NAMES["item"]]
#: Words that are too common to show, in any other table, what a column is.
_SPECIAL = {
    "feature": ["feature", "genre", "category", *USUAL_NAMES["page"]],
    "group": ["group", "category", "brand", "genre", "department", "type"],
    "rank": ["rank", "position", "pos"],
    "score": ["score", "prediction", "relevance"],
    "fold": ["fold"],
    "known": ["known", "knownpurchases"],
}
ID_ROLES = ("user", "page", "friend", "item", "id", "feature", "group")
MEASURES = ("time", "value", "rating")
#: The optional roles that go by their usual names. The others must be named.
FOUND_BY_NAME = ("time", "rank", "score", "fold", "known")
#: RecBole's `user_id:token`, and its like.
_TYPE = r":(token|float|int|integer|long|double|str|string|text|bool|date|timestamp)(_seq)?$"


def untyped(name: str) -> str:
    return re.sub(_TYPE, "", name, flags=re.IGNORECASE) or name


@lru_cache(1 << 12)
def plain(name: str) -> str:
    """A column's name without type, case or punctuation."""
    return re.sub(r"[\W_]+", "", untyped(name).lower())


def _rank(name: str, role: str) -> int | None:
    """How well a name suits a role: lower is better, None is not at all."""
    word, usual = plain(name), USUAL_NAMES.get(role) or _SPECIAL.get(role, [])
    bare = re.sub(
        r"^id(?=...)|(?<=..)(ids?|[ug]uid|code|key|no|nr|number|nummer|ref|hash)$", "", word
    )
    for spelling in (word, bare, bare.removesuffix("s")):
        if spelling in usual:
            # "userID" beats "username", and "tagID" beats "tag".
            return 2 * (spelling != usual[0]) + ("id" not in word)
    return None


def usual_role(name: str) -> str | None:
    return next((role for role in USUAL_NAMES if _rank(name, role) is not None), None)


def names_an_id(name: str) -> bool:
    return bool(re.search(r"[a-z]I[dD]$|(^|[\W_])(?i:id|[ug]uid)$", untyped(name)))


@dataclass(frozen=True)
class Schema:
    """The roles in one kind of table, in their usual order."""

    option: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    #: Whether every other column describes the user or item.
    is_profile: bool = False

    @property
    def is_list(self) -> bool:
        return len(self.required) == 1 and not self.is_profile

    @property
    def listed(self) -> str | None:
        """The role whose cells may hold lists."""
        return next((role for role in self.required[1:2] if role in ID_ROLES), None)

    @property
    def advice(self) -> str:
        """How to settle a doubt about the columns."""
        roles = ",".join(f"{role}=COLUMN" for role in self.required)
        return f"Rearrange it, or name its columns: {self.option}-columns {roles}"

    def rank(self, name: str, role: str) -> int | None:
        """Between friends, the user may also be named as where a link comes from."""
        rank = _rank(name, role)
        if rank is None and role == "user" and "friend" in self.required:
            return _rank(name, "origin")
        return rank

    def named_roles(self, names: list[str], expected: Set[str]) -> int:
        """How many required roles have a column with a usual name, or one that is `expected`."""
        # Alone on its line, a word such as "book" could just as well be an id.
        worst = 2 if len(names) == 1 else 3
        known = [name for name in names if plain(name) in expected]
        ranks = [[self.rank(n, role) for n in names if n not in known] for role in self.required]
        usual = sum(any(rank is not None and rank <= worst for rank in row) for row in ranks)
        return usual + len(known) + (len(self.required) == 1 and "id" in map(plain, names))


PAGES = Schema("--pages", ("user", "page"), ("value", "time", "answer"))
FRIENDS = Schema("--friends", ("user", "friend"), ("value", "time"))
PROFILES = Schema("--profiles", ("user",), is_profile=True)
ITEMS = Schema("--items", ("user", "item"), ("value", "time"))
RATINGS = Schema("--ratings", ("user", "item", "rating"), ("time",))
FEATURES = Schema("--item-features", ("item", "feature"), ("value", "answer"))
ITEM_PROFILES = Schema("--item-profiles", ("item",), is_profile=True)
