"""How each table was read, which a store and a model remember so that later tables match."""

from typing import Literal

from msgspec import Struct, field

AttributeKind = Literal["text", "number", "date", "list", "flag"]


class Attribute(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How the cells of one column of a profile become pages."""

    name: str
    kind: AttributeKind
    #: Where ranges start and end, in order: numbers, or milliseconds since 1970 for dates.
    edges: list[float] = field(default_factory=list)
    #: How many ranges hold each number. Neighbours share all but one of theirs.
    overlap: int = 0
    #: Whether a number is also a page as it is, since the column holds few and they may be codes.
    exact: bool = False
    #: What may separate the members of a list in text. The first that occurs does.
    separators: list[str] = field(default_factory=list)
    #: How dates are written, or a flag's word for yes.
    form: str | None = None


class Layout(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The columns of a profile."""

    attributes: list[Attribute]
    #: The columns that make no pages, each with the reason.
    left_out: dict[str, str] = field(default_factory=dict)


class Reading(Struct, frozen=True, kw_only=True, omit_defaults=True):
    #: Each role's column, by name or by position from 1. "" means that the role was turned off.
    columns: dict[str, str | int]
    #: The table's headings, if it had any, and its number of columns.
    header: list[str] | None = None
    width: int = 0
    #: The last part of the table's path.
    file: str | None = None
    list_separator: str | None = None
    where: str | None = None
    float_ids: bool | None = None
    #: A format for `strptime`, or the order of day and month that the dates showed.
    time_form: str | None = None
    #: Whether each friendship also counts in reverse.
    mutual: bool = False
    profile: Layout | None = None


def presumed_readings(sources: list[str], valued: list[str]) -> dict[str, Reading]:
    """For a store that remembers none: where it has values, later tables have them too."""
    names = ["--items"] * ("purchases" in valued)
    if "likes" in valued and len(sources) == 1:
        names += sources
    return dict.fromkeys(names, Reading(columns={"value": "value"}))
