"""Reads the list of users who are to leave a store."""

from typing import Any

from bigloco.ingestion.exchange import Exchange
from bigloco.ingestion.id_lists import IdList, Purpose, put_by_hash
from bigloco.store.store import FRIENDS
from bigloco.tables.reader import Reader
from bigloco.tables.schema import Schema


def read_leaving(
    reader: Reader, table: Any, sources: list[str], exchange: Exchange
) -> dict[str, list[IdList]]:
    """The ids to forget, by kind: as users, and as the pages that friendships to them are."""
    spaces = {"users": 0} | ({"pages": sources.index(FRIENDS)} if FRIENDS in sources else {})
    lists: dict[str, list[IdList]] = {kind: [] for kind in spaces}
    for batch in reader.read(table, Schema("--forget", ("user",))):
        for kind, space in spaces.items():
            sections, _ = put_by_hash(exchange, batch["user"])
            lists[kind].append(IdList(sections, space, Purpose.FORGET))
    return lists
