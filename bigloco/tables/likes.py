"""How every command reads likes, purchases and item features."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from bigloco.errors import InputError
from bigloco.store.readings import Reading
from bigloco.store.store import FRIENDS
from bigloco.tables import schema
from bigloco.tables.attributes import apply_layout
from bigloco.tables.layouts import learn_layout
from bigloco.tables.matching import Opened, match_pages, match_profiles
from bigloco.tables.parts import Report
from bigloco.tables.pieces import Inputs, Kind, PairBatch, Piece
from bigloco.tables.reader import Reader
from bigloco.tables.schema import Schema
from bigloco.tables.source import Source, sources_of
from bigloco.tables.table import Table

__all__ = [
    "Inputs", "Kind", "PairBatch", "Piece", "Report",
    "name_sources", "open_features", "open_likes", "open_purchases",
]  # fmt: skip

_MOST_SOURCES = 256


def open_likes(
    reader: Reader,
    *,
    pages: Any = None,
    friends: Any = None,
    profiles: Any = None,
    sources: Sequence[str] = (),
    readings: Mapping[str, Reading] | None = None,
    may_add: bool = False,
    mutual_friends: bool | None = None,
    removing: bool = False,
) -> Inputs:
    """Match tables of likes to the known `sources`, or with `may_add` to new ones.

    With `may_add`, a user's profile may come in several batches, and the last one holds. Without
    it, only the last comes. With `removing`, the tables list pairs to take out.
    """
    found, may_add = Inputs(reader, list(sources), dict(readings or {})), may_add and not removing
    of_pages, of_friends = (
        _for_removal(roles, "--remove-pages") if removing else roles
        for roles in (schema.PAGES, schema.FRIENDS)
    )
    profiled = [name for name, reading in found.readings.items() if reading.profile]
    opened = _open(found, pages, of_pages, [name for name in sources if name not in profiled])
    names = match_pages(opened, sources, found.readings, of_pages.option, may_add)
    for one, roles, name in [
        *((one, of_pages, name) for one, name in zip(opened, names, strict=True)),
        *((one, of_friends, FRIENDS) for one in _open(found, friends, of_friends, [FRIENDS])),
    ]:
        earlier = (readings or {}).get(name)
        is_one_way = earlier and earlier.width and not earlier.mutual
        if name == FRIENDS and mutual_friends and may_add and is_one_way:
            raise InputError(
                "The store's friendships go one way, and --mutual-friends would turn only the "
                "new ones round. Leave it out, or ingest all of them afresh."
            )
        space = _space(found.sources, name, one.source, of_pages.option, may_add)
        table = _examine(found, one, roles, name, remember=may_add)
        mutual = name == FRIENDS and bool(mutual_friends or (earlier and earlier.mutual))
        if mutual and name in found.readings:
            found.readings[name] = structs.replace(found.readings[name], mutual=True)
        if one.first and one.first.is_matrix and not may_add and not removing:
            table.plans = [replace(plan, empty_rows=True) for plan in table.plans]
        found.add(table, "friends" if name == FRIENDS else "pages", space, mutual)

    opened = _open(found, profiles, schema.PROFILES, [n for n in sources if n in profiled])
    names = match_profiles(opened, found.sources, found.readings)
    for name in dict.fromkeys(names):
        mine = [one for one, its in zip(opened, names, strict=True) if its == name]
        if not may_add and not set(profiled).intersection(sources):
            raise InputError(
                f"{mine[0].source.label} holds profiles, but the sources here are "
                f"{', '.join(sources) or 'none'}. Ingest with --profiles, and fit again."
            )
        space = _space(found.sources, name, mine[0].source, "--profiles", may_add)
        _add_profiles(found, mine, schema.PROFILES, name, "profiles", space)
        if not may_add:
            found.find_replaced(space)
    return found


def open_purchases(
    reader: Reader,
    *,
    items: Any = None,
    ratings: Any = None,
    readings: Mapping[str, Reading] | None = None,
    removing: bool = False,
    rated_items: bool = False,
) -> Inputs:
    """Tables of purchases and of ratings.

    With `removing`, `items` lists pairs to take out. With `rated_items`, a table in `items` that
    has a column of ratings is read as one of ratings.
    """
    found = Inputs(reader, [], dict(readings or {}))
    kinds: dict[Kind, tuple[Any, Schema]] = {
        "items": (items, schema.ITEMS),
        "ratings": (ratings, schema.RATINGS),
    }
    for kind, (data, roles) in kinds.items():
        name = roles.option
        roles = _for_removal(schema.ITEMS, "--remove-items") if removing else roles
        for one in _open(found, data, roles, [name, schema.RATINGS.option]):
            if rated_items and kind == "items" and _has_ratings(one, found.readings):
                rated = replace(schema.RATINGS, option=roles.option)
                found.add(_examine(found, one, rated, "--ratings", remember=False), "ratings", 0)
            else:
                found.add(_examine(found, one, roles, name, remember=not removing), kind, 0)
    return found


def open_features(
    reader: Reader,
    *,
    features: Any = None,
    profiles: Any = None,
    readings: Mapping[str, Reading] | None = None,
) -> Inputs:
    """Tables of item features, in id space 0, and of item profiles, in id space 1."""
    found, name = Inputs(reader, [], dict(readings or {})), schema.FEATURES.option
    for one in _open(found, features, schema.FEATURES, [name]):
        found.add(_examine(found, one, schema.FEATURES, name, remember=True), "features", 0)
    name = schema.ITEM_PROFILES.option
    opened = _open(found, profiles, schema.ITEM_PROFILES, [name])
    _add_profiles(found, opened, schema.ITEM_PROFILES, name, "item-profiles", 1)
    return found


def name_sources(tables: Any, sources: Sequence[str]) -> list[tuple[Source, int]]:
    """Each table of page names with the number of the source whose pages it names."""
    listed, option = sources_of(tables), "--page-names"
    # A profile's pages are their own names.
    unnamed = [name for name in sources if not name.startswith("profiles")] or sources
    names = match_pages([Opened(one, []) for one in listed], unnamed, {}, option, may_add=False)
    return [
        (one, _space(list(sources), name, one, option, may_add=False))
        for one, name in zip(listed, names, strict=True)
    ]


def _has_ratings(opened: Opened, readings: Mapping[str, Reading]) -> bool:
    file, chosen = opened.first, opened.source.chosen_columns()
    rated = readings.get("--ratings", Reading(columns={}))
    if not file or {"value", "rating"}.intersection(chosen):
        return bool(chosen.get("rating"))
    if not file.names:
        return not rated.header and file.width == rated.width
    own = schema.plain(str(rated.columns.get("rating")))
    return any(schema.usual_role(n) == "rating" or schema.plain(n) == own for n in file.names)


def _for_removal(roles: Schema, option: str) -> Schema:
    return Schema(option, roles.required, tuple({"answer"}.intersection(roles.optional)))


def _open(found: Inputs, data: Any, roles: Schema, names: Sequence[str]) -> list[Opened]:
    """Look at the top of each table, which may belong to any of the sources in `names`."""
    earlier = [found.readings[name] for name in names if name in found.readings]
    return [Opened(one, found.reader.open(one, roles, earlier)) for one in sources_of(data)]


def _space(sources: list[str], name: str, source: Source, option: str, may_add: bool) -> int:
    if name not in sources and (not may_add or len(sources) >= _MOST_SOURCES):
        raise InputError(
            f"{source.label} would be the source {name!r}, but the sources here are "
            f"{', '.join(sources) or 'none'}. To give several files for one source, repeat its "
            f"name, as in {option} {(sources or [name])[0]}=FILE."
        )
    if name not in sources:
        sources.append(name)
    return sources.index(name)


def _examine(found: Inputs, opened: Opened, roles: Schema, name: str, remember: bool) -> Table:
    """Settle how a table of pairs is read, going by its source's reading."""
    first, earlier = found.readings.get(name), None
    if not first and name == schema.ITEMS.option and (rated := found.readings.get("--ratings")):
        # Purchases may come from the table that the ratings did.
        same = opened.first and opened.first.names and opened.first.names == rated.header
        earlier = rated if same else None
    # Pairs for a source of profiles are written as column=value, and owe nothing to its table.
    if first and not first.profile:
        # Friends may also be given as pages.
        renamed = dict.fromkeys(("page", "friend"), roles.required[1])
        earlier = structs.replace(
            first,
            columns={renamed.get(role, role): column for role, column in first.columns.items()},
            where=None if roles.option.startswith("--remove") else first.where,
        )
    table = found.reader.examine(opened.source, roles, opened.files, earlier)
    if remember and table.reading:
        found.readings[name] = _merged(first, table.reading, roles) if first else table.reading
    return table


def _merged(first: Reading, later: Reading, roles: Schema) -> Reading:
    """A source keeps its first reading, with whatever a later table needed beyond it."""
    if not first.width:  # It was a matrix, or its reading was only presumed.
        return structs.replace(later, columns=first.columns | later.columns, mutual=first.mutual)
    added = {
        role: column
        for role, column in later.columns.items()
        if role in roles.optional and not first.columns.get(role) and isinstance(column, str)
    }
    settings = ("list_separator", "where", "float_ids", "time_form")
    unset = {name: getattr(later, name) for name in settings if getattr(first, name) is None}
    return structs.replace(first, columns=first.columns | added, **unset)


def _add_profiles(
    found: Inputs, opened: list[Opened], roles: Schema, name: str, kind: Kind, space: int
) -> None:
    """Add the tables of one source of profiles, whose layout is learned if it is new."""
    reading = found.readings.get(name)
    # A file without a header has the columns of the first one, if it has as many.
    first = next((one.first.names for one in opened if one.first), None)
    header = (reading.header if reading else first) or []
    tables = []
    for source, files in opened:
        named = [
            f if f.names or f.width != len(header) else replace(f, names=header) for f in files
        ]
        tables.append(found.reader.examine(source, roles, named, reading))
    filled = [table for table in tables if table.reading]
    if filled and filled[0].reading and not reading:
        reading = structs.replace(filled[0].reading, profile=learn_layout(filled))
        found.readings[name] = reading
    layout = reading.profile if reading else None
    for table in tables:
        found.add(table, kind, space, layout=layout and apply_layout(table, layout))
