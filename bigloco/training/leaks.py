"""A purchase must never predict itself."""

import numpy as np

from bigloco.errors import InputError
from bigloco.store.store import Store

#: Fewer pairs than this can be the same by chance.
_FEWEST_PAIRS = 20
#: Two tables are the same if they differ in less than this share of their pairs.
_MOST_DIFFERENCE = 0.05
_USERS_COMPARED = 2000


def refuse_purchases_as_pages(store: Store) -> None:
    """Raise if one source of pages is the table of purchases over again."""
    facts = store.facts
    if facts.purchases < _FEWEST_PAIRS or facts.likes < (1 - _MOST_DIFFERENCE) * facts.purchases:
        return
    sizes = np.array([facts.likes])
    if len(facts.sources) > 1:
        counts = store.relation("likes").by_column.counts()
        sizes = np.bincount(store.stored_ids("pages").source.read(), counts)
    for source in np.flatnonzero(np.abs(sizes / facts.purchases - 1) < _MOST_DIFFERENCE):
        if _shared_share(store, int(source)) > 1 - _MOST_DIFFERENCE:
            raise InputError(
                f"The pages from the source {facts.sources[source]!r} are the purchases over "
                "again, so each purchase would predict itself and new users would get worse lists. "
                "Ingest that table as --items alone: the model reads a user's purchases by itself."
            )


def _shared_share(store: Store, source: int) -> float:
    """The share of the first buyers' purchases that are also their likes, under the same id."""
    purchases = store.relation("purchases").by_user
    users = np.flatnonzero(purchases.counts())[:_USERS_COMPARED]
    bought, liked = purchases.take(users), store.relation("likes").by_user.take(users)
    items = store.stored_ids("items").load().text.take(bought.indices)
    as_pages = store.stored_ids("pages").load().find(items, source)
    likes = liked.row_of_entries().astype(np.int64) << 32 | liked.indices
    return float(np.isin(bought.row_of_entries().astype(np.int64) << 32 | as_pages, likes).mean())
