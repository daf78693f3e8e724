"""An option: its kind, its range and its help, declared once as a field of a configuration."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from datetime import timedelta
from typing import Any, Literal

from bigloco.errors import InputError

#: A "switch" is true or false. A "share" is a switch or a number from 0 to 1. "days" is a span of
#: time, where 0 stands for none.
Kind = type[int] | type[float] | type[str] | Literal["switch", "share", "days"] | tuple[str, ...]

_DAYS_IN = {"h": 1 / 24, "d": 1, "": 1, "w": 7, "y": 365}
_UNBOUNDED = 2**53 - 1


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    low: float = 0
    high: float = _UNBOUNDED
    #: Whether a list of values, to be searched whole, may stand for one.
    many: bool = False

    def checked(self, name: str, value: Any) -> Any:
        """The value in its one canonical form."""
        parsed: Any
        if isinstance(self.kind, tuple):
            parsed = value if isinstance(value, str) and value in self.kind else None
            expected = f"one of {', '.join(self.kind)}"
        elif self.kind is str:
            parsed, expected = value if isinstance(value, str) else None, "text"
        elif self.kind == "switch":
            parsed, expected = _switch(value), "True or False"
        elif self.kind == "share":
            parsed = _numbers(value, float, 0, 1, many=False)
            expected = "True, False or a number from 0 to 1"
        elif self.kind == "days":
            parsed, expected = _days(value), "a span such as 12h, 30d, 4w or 1y, or none"
        else:
            is_switch = isinstance(value, bool)
            parsed = (
                None if is_switch else _numbers(value, self.kind, self.low, self.high, self.many)
            )
            expected = "a whole number" if self.kind is int else "a number"
            if self.high < _UNBOUNDED:
                expected += f" from {self.low:g} to {self.high:g}"
            else:
                expected += f" of at least {self.low:g}"
        if parsed is None:
            raise InputError(f"{flag_of(name)} must be {expected}, not {value!r}.")
        return parsed


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def option(
    kind: Kind,
    text: str,
    default: Any = None,
    *,
    low: float = 0,
    high: float = _UNBOUNDED,
    many: bool = False,
) -> Any:
    """A field of a configuration. One that is left at None is tuned, or takes its usual value."""
    return field(default=default, metadata={"option": Option(kind, text, low, high, many)})


@dataclass(frozen=True, kw_only=True)
class Config:
    """The options of one method. Subclasses add fields with `option`."""

    seed: int = option(int, "The same seed gives the same model.", 0)

    @classmethod
    def options(cls) -> dict[str, tuple[Option, Any]]:
        """Each option and its default, by name."""
        return {one.name: (one.metadata["option"], one.default) for one in fields(cls)}


def _switch(value: Any) -> bool | None:
    is_scalar = not isinstance(value, Iterable)
    return bool(value) if is_scalar and value in (0, 1) else None


def _numbers(value: Any, kind: Any, low: float, high: float, many: bool) -> Any:
    if isinstance(value, str):
        value = value.split(",")
    try:
        numbers = sorted(set(map(float, value if isinstance(value, Iterable) else [value])))
    except (TypeError, ValueError, OverflowError):
        return None
    if not all(low <= n <= high and n == kind(n) for n in numbers):
        return None
    if len(numbers) == 1:
        return kind(numbers[0])
    return tuple(map(kind, numbers)) if many and numbers else None


def _days(value: Any) -> float | None:
    if isinstance(value, timedelta):
        value = value / timedelta(days=1)
    if str(value).lower() == "none":
        return 0.0
    written = re.fullmatch(r"(\d+\.?\d*(?:e[+-]?\d+)?) ?([hdwy]?)", str(value).lower())
    days = float(written[1]) * _DAYS_IN[written[2]] if written else math.inf
    return days if math.isfinite(days) else None
