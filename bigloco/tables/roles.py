"""Which column plays which role.

A role goes to the column that the user chose, else to the one that the source was first read
from, else to one with a usual name. Failing those it goes by position, but only to a column whose
cells look right for it, and only if no other has as good a claim.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from bigloco.errors import InputError
from bigloco.store.readings import Reading
from bigloco.tables.header import shape
from bigloco.tables.looks import MANY_ROWS, Look
from bigloco.tables.parts import File
from bigloco.tables.schema import FOUND_BY_NAME, Schema, names_an_id, plain, usual_role

#: What tools call the column that numbers the rows.
_INDEXES = ("", "index", "row", "unnamed0", "unnamed01", "indexlevel0", "nulldaskindex")
_MEASURES = ("time", "value", "rating")


def is_index(name: str) -> bool:
    return plain(name) in _INDEXES


def position_of(column: str, file: File) -> int | None:
    """The column with this name, or this number from 1."""
    for spelling in (str, plain):
        if file.names and spelling(column) in map(spelling, file.names):
            return list(map(spelling, file.names)).index(spelling(column))
    return int(column) - 1 if column.isdecimal() and 1 <= int(column) <= file.width else None


def require_column(column: str, file: File) -> int:
    if (position := position_of(column, file)) is None:
        has = (
            f"Its columns are {', '.join(file.names)}"
            if file.names
            else f"Use a number from 1 to {file.width}"
        )
        raise InputError(f"{file.label} has no column {column!r}. {has}.")
    return position


def find_roles(
    file: File,
    schema: Schema,
    chosen: Mapping[str, str],
    earlier: Reading | None,
    used: Iterable[int],
) -> dict[str, int]:
    """Each role's position. The columns in `used` serve a filter, and take no role by position."""
    roles = (*schema.required, *schema.optional)
    if unknown := [role for role in chosen if role not in roles]:
        raise InputError(
            f"{schema.option} has no role {unknown[0]!r}. Its roles are {', '.join(roles)}."
        )
    search = _Search(file, schema, [Look(column) for column in file.sample], set(used))
    for role, column in chosen.items():
        if column:
            search.choose(role, require_column(column, file))
    remembered = {r: c for r, c in (earlier.columns if earlier else {}).items() if r in roles}
    search.off = {role for role, column in {**remembered, **chosen}.items() if column == ""}
    lost = {role: c for role, c in remembered.items() if role not in chosen and c != ""}
    if earlier:
        search.recall(lost, earlier)
    settled = set(search.found)
    for role in (*schema.required, *(role for role in schema.optional if role in FOUND_BY_NAME)):
        search.by_name(role)
    search.by_position()
    if earlier:
        search.check_against({r: c for r, c in lost.items() if r not in settled}, earlier)
    search.check_rest(settled)
    return {role: search.found[role] for role in roles if role in search.found}


@dataclass
class _Search:
    file: File
    schema: Schema
    looks: list[Look]
    used: set[int]
    found: dict[str, int] = field(default_factory=dict)
    off: set[str] = field(default_factory=set)

    @property
    def free(self) -> list[int]:
        return [at for at in range(self.file.width) if at not in self.found.values()]

    def name(self, at: int) -> str:
        return self.file.names[at] if self.file.names else ""

    def shown(self, at: int) -> str:
        return repr(self.name(at)) if self.name(at) else f"column {at + 1}"

    def ask(self, role: str, candidates: list[int], why: str = "", more: str = "") -> InputError:
        *others, last = [self.shown(at) for at in candidates[:12]]
        either = f"either {', '.join(others)} or {last}" if others else last
        example = self.name(candidates[0]) or candidates[0] + 1
        return InputError(
            f"In {self.file.label}, {why}{either} could be the {role}. Say which, as in "
            f"{self.schema.option}-columns {role}={example}{more}"
        )

    @property
    def profile_advice(self) -> str:
        option = {"page": "--profiles", "feature": "--item-profiles"}.get(self.schema.listed or "")
        return f"; or, to use every column, give the table as {option}." if option else ""

    def choose(self, role: str, at: int) -> None:
        if at not in self.free:
            raise InputError(
                f"{self.schema.option}-columns gives {self.shown(at)} of {self.file.label} two "
                "roles. Name another column for one of them."
            )
        self.found[role] = at

    def recall(self, columns: Mapping[str, str | int], earlier: Reading) -> None:
        """Take the columns that the source was first read from, where this table has them."""
        file, needed = self.file, self.schema.required
        for role, column in columns.items():
            if file.names:
                named = isinstance(column, str) and plain(column) in map(plain, file.names)
                at = position_of(str(column), file) if named else None
            elif file.width != earlier.width:
                at = None
            elif isinstance(column, int):
                at = column - 1
            else:
                at = (earlier.header or [column]).index(column)
                if (
                    file.width == len(needed) and at != needed.index(role)
                    if role in needed
                    else False
                ):
                    raise InputError(
                        f"{file.label} has no header, and the table before it has its columns in "
                        f"another order. {self.schema.advice}"
                    )
            if at is not None and at in self.free:
                self.found[role] = at

    def by_name(self, role: str) -> None:
        if role in self.found or role in self.off:
            return
        ranks = {at: self.schema.rank(self.name(at), role) for at in self.free}
        least = min((rank for rank in ranks.values() if rank is not None), default=None)
        best = [at for at, rank in ranks.items() if rank is not None and rank == least]
        if len(self.schema.required) == 1 and role in self.schema.required:
            # Beside `id`, a column such as `artist` or `username` may only describe the row.
            ids = [at for at in self.free if plain(self.name(at)) == "id"]
            best = best if least is not None and least < 2 else ids + best
        if len(best) > 1 and role in self.schema.required:
            raise self.ask(role, best, more=self.profile_advice * (role == self.schema.listed))
        if best:
            self.found[role] = best[0]

    def objection(self, at: int, role: str) -> str | None:
        """Why a column cannot take a role by position alone."""
        look, usual = self.looks[at], usual_role(self.name(at))
        if role == "rating":
            if look.cells and (look.has_words or look.may_be_times):
                return "does not hold ratings"
            return f"is named as a {usual}" if usual in ("time", "user", "item") else None
        if role == "name":
            return "holds numbers or times" if look.is_numeric or look.may_be_times else None
        if look.other_than_ids and (look.other_than_ids != "lists" or role != self.schema.listed):
            return (
                None if role == "group" or self.schema.is_list else f"holds {look.other_than_ids}"
            )
        if usual in _MEASURES or (role == "user" and usual in ("page", "item")):
            return f"is named as a {usual}" if self.file.width > 1 else None
        return None

    def candidates(self, role: str, needed: int) -> list[int]:
        """The columns that could take a role, less the unlikely ones while enough others could."""
        fit = [at for at in self.free if not self.objection(at, role)]
        stored = self.file.width - len(self.file.constants)
        for unlikely in (
            lambda at: at in self.used,
            lambda at: bool(self.file.names) and is_index(self.name(at)),
            lambda at: at >= stored or not (self.looks[at].cells or self.looks[at].other_than_ids),
            lambda at: plain(self.name(at)) == "id" and self.looks[at].is_unique and role != "user",
        ):
            likely = [at for at in fit if not unlikely(at)]
            fit = likely if len(likely) >= needed else fit
        return fit

    def by_position(self) -> None:
        file, schema = self.file, self.schema
        missing = [role for role in schema.required if role not in self.found]
        if len(self.free) < len(missing):
            raise InputError(
                f"{file.label} has {file.width} column{'s' * (file.width != 1)}, and none is left "
                f"for the {missing[len(self.free)]}: {schema.option} needs "
                f"{', '.join(schema.required)}."
                + " If the columns were split wrongly, pass --delimiter."
                * bool(file.delimiter)
            )
        if schema.listed in missing and file.names:
            self.refuse_wide(schema.listed, missing.index(schema.listed))
        for done, role in enumerate(missing):
            alike = [
                one
                for one in missing[done:]
                if (one in ("rating", "name")) == (role in ("rating", "name"))
            ]
            fit = self.candidates(role, len(alike))
            if role == "name" and len(self.free) == 1:
                fit = self.free
            if not fit or (
                not file.names and self.objection(self.free[0], role) and fit != self.free
            ):
                at = self.free[0]
                why = f"{self.shown(at)} {self.objection(at, role)}, "
                raise self.ask(role, fit or self.free, why + ("but " if fit else "yet only "))
            rivals = (
                self.named_rivals(role, fit, len(alike))
                if file.names
                else self.rivals(role, fit, len(alike))
            )
            if rivals:
                whole = "; for whole lines, pass --delimiter tab." * (
                    schema.is_list and bool(file.delimiter)
                )
                raise self.ask(role, [fit[0], *rivals], more=self.profile_advice or whole)
            self.found[role] = fit[0]

    def named_rivals(self, role: str, fit: list[int], needed: int) -> list[int]:
        """Under a header, every spare column is a rival, unless only the first are named as ids."""
        if "rating" in self.schema.required and "rating" not in self.found and role != "rating":
            fit = fit[:-1] if len(fit) > needed and not self.objection(fit[-1], "rating") else fit
        ids = [at for at in fit if names_an_id(self.name(at))]
        if len(fit) <= needed:
            return []
        if self.schema.is_profile:
            return (
                []
                if self.looks[fit[0]].distinct > len(self.looks[fit[0]].cells) / 2
                and ids in ([], fit[:1])
                else fit[1:]
            )
        order = [self.found.get(one, fit[0]) for one in self.schema.required[:2]]
        # In `user,band,listens` the numbers have less claim, unless a row describes a user.
        counts = (
            not self.schema.is_list
            and not self.looks[order[0]].is_unique
            and not self.looks[fit[needed - 1]].is_numeric
            and all(self.looks[at].is_numeric and at not in ids for at in fit[needed:])
        )
        return [] if (ids == fit[:needed] or counts) and order == sorted(order) else fit[1:]

    def rivals(self, role: str, fit: list[int], needed: int) -> list[int]:
        """Without a header the order is the documented one, unless the cells speak against it."""
        look, later = self.looks[fit[0]], fit[needed:]
        if self.schema.is_list:
            return later
        if self.schema.is_profile or role in ("id", "name", "rating"):
            return []
        many = len(look.cells) >= MANY_ROWS
        spare = [at for at in later if not self.looks[at].may_be_times]
        if "rating" in self.schema.required:
            spare = spare[:-1]
        elif not many or "name" in self.schema.required:
            spare = [at for at in spare if not self.looks[at].is_numeric]
        if look.counts_rows and role == self.schema.required[0]:
            return fit[1:] if spare and (many or look.cells[0] == "0" or len(later) > 1) else []
        varied = [
            at for at in later if not (self.looks[at].may_be_times or self.looks[at].is_ticks)
        ]
        if look.may_be_times and len(look.cells[0]) > 8 and role == self.schema.listed:
            return [at for at in varied if not self.looks[at].is_numeric]
        if (
            many
            and role == self.schema.listed
            and look.distinct <= 10
            and look.cells != sorted(look.cells)
        ):
            few = look.is_ticks or self.looks[self.found[self.schema.required[0]]].is_unique
            return [at for at in varied if few and self.looks[at].distinct > 3 * look.distinct]
        return []

    def refuse_wide(self, role: str, before: int) -> None:
        """Columns that go on as `tag1, tag2`, or that are ticks under the names of pages."""
        named = [at for at in self.free if not is_index(self.name(at))]
        spare = [at for at in named[before:] if usual_role(self.name(at)) not in _MEASURES]
        names = [self.name(at) for at in spare]
        if len(spare) < 2 or any(map(names_an_id, names)):
            return
        user = self.found.get(self.schema.required[0], named[0])
        numbered = shape(names[0]) == shape(names[1]) != shape(self.name(user))
        owner = self.looks[user]
        ticks = (
            all(self.looks[at].is_ticks for at in spare) and owner.distinct == len(owner.cells) > 0
        )
        if numbered or ticks:
            raise InputError(
                f"{self.file.label} seems to have a column for each {role}, not a row for each "
                f"pair. Rearrange it. Or: {self.schema.advice}{self.profile_advice}"
            )

    def check_against(self, lost: Mapping[str, str | int], earlier: Reading) -> None:
        """Ask about the roles whose remembered columns this table lacks, unless it is plain."""
        for role, column in lost.items():
            was = f"the source's {role} was read from column {column!r}, which is missing. Here "
            if role in self.schema.required:
                name = self.name(self.found[role])
                # A column that the first table had, and did not use, holds something else.
                passed_over = plain(name) in map(plain, earlier.header or []) and not is_index(name)
                usual = self.schema.rank(name, role)
                moved = (
                    not self.file.names
                    and isinstance(column, int)
                    and column != self.found[role] + 1
                )
                if (passed_over and usual not in (0, 1)) or (
                    moved and self.file.width > len(earlier.columns)
                ):
                    raise self.ask(role, [self.found[role], *self.free], was)
            elif role not in self.found and (spare := self.stand_ins(role, earlier)):
                named = [at for at in spare if usual_role(self.name(at)) == role]
                in_place = not self.file.names and self.file.width == len(self.found) + 1
                if len(named) != 1 and not in_place:
                    raise self.ask(role, spare, was, f"; or {role}= for none.")
                self.found[role] = (named or spare)[0]

    def stand_ins(self, role: str, earlier: Reading) -> list[int]:
        """The columns that may be a remembered optional role under another name."""
        known = [plain(name) for name in earlier.header or []]
        new = [
            at
            for at in self.free
            if not (self.file.names and (plain(self.name(at)) in known or is_index(self.name(at))))
        ]
        if role == "time":
            return [at for at in new if self.looks[at].may_be_times and self.looks[at].cells]
        if role == "value":
            return [
                at
                for at in new
                if self.looks[at].is_numeric
                and not (self.looks[at].may_be_times and usual_role(self.name(at)) != role)
            ]
        return new

    def check_rest(self, settled: set[str]) -> None:
        """What the columns that took no role say about those that did."""
        file, schema, role = self.file, self.schema, self.schema.listed
        # Ratings often come as user, item, rating, time.
        is_fourth = "rating" in self.found and not file.names and self.free == [3]
        if is_fourth and "time" not in self.off and self.looks[3].may_be_times:
            self.found["time"] = 3
        if "answer" not in schema.optional or not role or not file.names:
            return
        spare = [
            at for at in self.free if at not in self.used and at < file.width - len(file.constants)
        ]
        for at in (
            spare
            if not {"answer", "value"} & {*self.found, *self.off} and role not in settled
            else ()
        ):
            if plain(self.name(at)) in ("value", "answer") and self.looks[at].has_words:
                raise InputError(
                    f"In {file.label}, {self.shown(at)} holds words, which may belong to the "
                    f"{role}. For {role}s such as {self.name(self.found[role])}=word, pass "
                    f"{schema.option}-columns answer={self.name(at)}; to leave them out, answer="
                )
        others = [
            at
            for at in spare
            if not (
                is_index(self.name(at))
                or names_an_id(self.name(at))
                or usual_role(self.name(at)) in (*_MEASURES, "name")
            )
        ]
        name = self.name(self.found[role])
        loosely_named = (
            role not in settled and not names_an_id(name) and plain(name).removesuffix("s") != role
        )
        if (
            loosely_named
            and len(others) > 1
            and self.looks[self.found[schema.required[0]]].is_unique
        ):
            why = f"each row has another {schema.required[0]}, and "
            raise self.ask(role, [self.found[role], *others], why, self.profile_advice)
