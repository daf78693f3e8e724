"""The list of users who are to leave a store."""

from typing import Any

from bigloco.errors import InputError
from bigloco.ingestion.exchange import Exchange
from bigloco.ingestion.id_lists import IdList, Purpose, put_by_hash
from bigloco.ingestion.numbering import Numbering
from bigloco.kernels.text import Text
from bigloco.runtime.progress import log
from bigloco.store.store import FRIENDS
from bigloco.tables.reader import Reader
from bigloco.tables.schema import Schema
from bigloco.tables.source import sources_of


class Leaving:
    def __init__(self, reader: Reader, tables: Any, sources: list[str], exchange: Exchange) -> None:
        spaces = {"users": 0} | ({"pages": sources.index(FRIENDS)} if FRIENDS in sources else {})
        #: The ids by kind: as users, and as the pages that friendships to them are.
        self.lists: dict[str, list[IdList]] = {kind: [] for kind in spaces}
        guessed = any(
            one.is_path and one.header is None and not one.columns for one in sources_of(tables)
        )
        earlier = len(reader.summaries)
        for batch in reader.read(tables, Schema("--forget", ("user",))):
            for kind, space in spaces.items():
                sections, _ = put_by_hash(exchange, batch["user"])
                self.lists[kind].append(IdList(sections, space, Purpose.FORGET))
        #: The words that were taken for headers, though nobody said that there was one.
        self._headers: dict[str, IdList] = {}
        for summary in reader.summaries[earlier:]:
            if summary["bad_rows"]:
                raise InputError(
                    f"{summary['input']} has rows that cannot be read, and --forget skips none, "
                    "as their users would stay. Run without --skip-bad-rows to see the first."
                )
            if len(header := summary.get("header") or []) == 1 and guessed:
                sections, _ = put_by_hash(exchange, Text.of(header))
                self._headers[header[0]] = IdList(sections, 0, Purpose.FIND)
        self.lists["users"] += self._headers.values()

    def check(self, users: Numbering) -> None:
        """Refuse a header that is also a user, and warn of ids that are no user's."""
        for word, listed in self._headers.items():
            if users.lookup(listed).load()[0] >= 0:
                raise InputError(
                    f"The first line of --forget, {word!r}, could be a header or the user with "
                    "that id. Pass --for forget:header=yes or --for forget:header=no."
                )
        count, some = users.strangers
        if count:
            log.warning(f"{count:,} users in --forget are not in the store, such as {some}.")
