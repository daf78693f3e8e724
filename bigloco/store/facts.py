"""What a store's manifest says about it."""

from msgspec import Struct, field

from bigloco.store.readings import Reading


class Version(Struct, frozen=True):
    """One state of a store."""

    revision: int
    token: str


class StoreFacts(Struct, frozen=True, kw_only=True):
    """A field that an older format lacks has a default."""

    users: int
    pages: int
    items: int
    likes: int
    purchases: int
    ratings: int
    #: The number of distinct features, and of (item, feature) pairs.
    features: int = 0
    item_features: int = 0
    #: Only pairs with a value above 0, or with none, count towards these three.
    warm_users: int
    cold_users: int
    users_with_both: int
    #: The names of the sources of pages. A page's id space is a place in this list.
    sources: list[str]
    #: The relations that hold values, and those in which every entry has a time.
    valued: list[str]
    timed: list[str]
    #: The relations in which some value is 0 or less; None if an older format did not say.
    signed: list[str] | None = None
    #: How many appends there have been.
    revision: int
    #: A token for this revision, after those of the earlier ones to which it only adds pairs.
    lineage: list[str]
    #: The number of likes when the pages were last numbered by popularity.
    ordered_at: int
    #: A hash of the rows of each ingested table, under itself or under a hash of its name.
    batches: dict[str, str] = field(default_factory=dict)
    #: How each source was read, by its name.
    readings: dict[str, Reading] = field(default_factory=dict)

    @property
    def version(self) -> Version:
        return Version(self.revision, self.lineage[-1])
