"""Which source of pages each table belongs to."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from bigloco.errors import InputError
from bigloco.store.readings import Reading
from bigloco.store.store import FRIENDS
from bigloco.tables.attributes import attribute_names
from bigloco.tables.parts import File
from bigloco.tables.schema import plain, usual_role
from bigloco.tables.source import Source
from bigloco.tables.table import file_name


class Opened(NamedTuple):
    source: Source
    files: list[File]

    @property
    def first(self) -> File | None:
        return self.files[0] if self.files else None


def _new_names(stem: str, taken: Sequence[str | None], start: int = 0) -> Iterator[str]:
    names = (f"{stem}{n + 1}" if n else stem for n in count(start))
    return (name for name in names if name not in taken)


def _by_headings(source: Source, file: File | None, readings: Mapping[str, Reading]) -> str | None:
    """The one source whose pages came from a column of the name that this table's have."""
    chosen = plain(source.chosen_columns().get("page", ""))
    headings = [plain(name) for name in file.names or []] if file else []
    # `page` is what any clean table says.
    wanted = {*([chosen] if chosen in headings else headings)} - {"page", "pageid", ""}
    fitting = [
        name for name, one in readings.items() if plain(str(one.columns.get("page"))) in wanted
    ]
    if len(fitting) != 1:
        same = [name for name, one in readings.items() if file and one.header == file.names]
        fitting = same if len(headings) > 2 or fitting else []
    return fitting[0] if len(fitting) == 1 else None


def _by_file(source: Source, readings: Mapping[str, Reading]) -> str | None:
    fitting = [name for name, one in readings.items() if one.file and one.file == file_name(source)]
    return fitting[0] if len(fitting) == 1 else None


def match_pages(
    tables: list[Opened],
    known: Sequence[str],
    readings: Mapping[str, Reading],
    option: str,
    may_add: bool,
) -> list[str]:
    """Each table's source: by its name, its headings, its file's name, or else its order."""
    profiles = [name for name in known if name in readings and readings[name].profile]
    theirs = [name for name in known if name != FRIENDS and name not in profiles]
    theirs = theirs if theirs or may_add else list(known)
    seen = {name: readings[name] for name in theirs if name in readings}
    names = [one.source.name for one in tables]
    tops = [(one.source, one.first) for one in tables]
    for source, file in tops:
        other = _by_headings(source, file, seen)
        if source.name in seen and other not in (None, source.name) and not source.columns:
            assert other
            own = plain(str(seen[source.name].columns.get("page")))
            if not (file and own in map(plain, file.names or [])):
                raise InputError(
                    f"{source.label} is given as the source {source.name!r}, but has the columns "
                    f"of {other!r}. Check the name; if it is right, name the page's column with "
                    f"{option}-columns page=COLUMN."
                )
        if source.name in profiles and may_add:
            raise InputError(f"The source {source.name!r} holds profiles. Use --profiles.")
    if len(theirs) > 1:
        claims = [
            None if source.name else _by_headings(source, file, seen) or _by_file(source, seen)
            for source, file in tops
        ]
        if twice := [name for name in claims if name and claims.count(name) > 1]:
            raise InputError(
                f"Several tables look like the source {twice[0]!r}, of {', '.join(theirs)}. Name "
                f"the source of each, as in {option} {twice[0]}=FILE."
            )
        names = [name or claim for name, claim in zip(names, claims, strict=True)]
    free = [name for name in theirs if name not in names]
    if 0 < names.count(None) < len(free):
        raise InputError(
            f"There are {len(theirs)} sources of pages: {', '.join(theirs)}. Give a table for "
            f"each, in that order, or name the ones you give, as in {option} {theirs[0]}=FILE."
        )
    if may_add and theirs and names.count(None) > len(free):
        raise InputError(
            f"The store's sources of pages are {', '.join(theirs)}, and there are more tables than "
            f"that. Name the source of each, old or new, as in {option} {theirs[0]}=FILE."
        )
    new = _new_names("pages", [*names, *known], len(theirs))
    return [name or (free.pop(0) if free else next(new)) for name in names]


def match_profiles(
    tables: list[Opened], known: Sequence[str], readings: Mapping[str, Reading]
) -> list[str]:
    """Each table's source: by its name, or else by the columns that they share."""
    old = {
        name: {plain(attribute.name) for attribute in layout.attributes}
        for name in known
        if name in readings and (layout := readings[name].profile)
    }
    columns, names = dict(old), list[str]()
    for source, file in ((one.source, one.first) for one in tables):
        own = (
            {plain(name) for name in attribute_names(file) if usual_role(name) != "user"}
            if file
            else set()
        )
        shared = {name: len(own & theirs - {"id"}) for name, theirs in (old or columns).items()}
        best = [
            name
            for name, common in shared.items()
            if common == max(shared.values()) and (common or old)
        ]
        if source.name in known and source.name not in old:
            raise InputError(f"The source {source.name!r} does not hold profiles. Use --pages.")
        if not source.name and len(best) > 1:
            raise InputError(
                f"{source.label} could belong to the profiles {' or '.join(best)}. Name one, as "
                f"in --profiles {best[0]}=FILE."
            )
        taken = [*known, *names, *(one.name for one, _ in tables)]
        names.append(source.name or (best[0] if best else next(_new_names("profiles", taken))))
        columns.setdefault(names[-1], own)
    return names
