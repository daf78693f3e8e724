"""How each table was read, which a store and a model remember so that later tables match."""

from msgspec import Struct


class Reading(Struct, frozen=True, kw_only=True, omit_defaults=True):
    #: Each role's column, by name or by position from 1.
    columns: dict[str, str | int]
