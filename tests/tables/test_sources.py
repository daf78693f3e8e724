"""Later tables are matched and read as their source's first table was."""

import msgspec
import pytest

from bigloco.errors import InputError
from bigloco.store.readings import Reading, presumed_readings
from bigloco.tables.likes import open_likes, open_purchases
from bigloco.tables.reader import Reader
from bigloco.tables.source import Source


@pytest.fixture
def load(write):
    """Read tables one command after another. Each call gives (source, user, page[, value])."""
    known = {"sources": [], "readings": {}}

    def rows(*texts, names=None, option="pages", mutual_friends=None, **settings):
        names = names or [f"{len(text)}-{at}.csv" for at, text in enumerate(texts)]
        tables = [Source(write(n, text), **settings) for n, text in zip(names, texts, strict=True)]
        inputs = open_likes(
            Reader(), **{option: tables}, **known, may_add=True, mutual_friends=mutual_friends
        )
        found = []
        for batch in inputs.batches():
            columns = [batch.owners.to_list(), batch.things.to_list()]
            columns += [one.tolist() for one in (batch.values, batch.times) if one is not None]
            found += [(inputs.sources[batch.space], *row) for row in zip(*columns, strict=True)]
        stored = msgspec.json.encode(inputs.readings)
        known.update(
            sources=inputs.sources, readings=msgspec.json.decode(stored, type=dict[str, Reading])
        )
        return found

    return rows


def test_columns_are_remembered(load):
    load("user,age,job\na,30,cook\n", columns="page=job")
    for text in (
        "user,age,job\nb,41,vet\n",
        "JOB,user\nvet,b\n",
        "user,page\nb,vet\n",
        "b,41,vet\n",
        "b,vet\n",
    ):
        assert load(text) == [("pages", "b", "vet")]
    for text in ("user,age\nb,41\n", "user,age,trade\nb,41,vet\n", "b,41,vet,x\n"):
        with pytest.raises(InputError, match="--pages-columns page="):
            load(text)
    assert load("user,age,job\nb,41,vet\n", columns="page=age") == [("pages", "b", "41")]


def test_values_are_remembered(load):
    load("user,page,plays\na,p,5\n", columns="value=plays")
    for text in ("user,page,plays\nb,p,7\n", "user,page,value\nb,p,7\n", "b,p,7\n"):
        assert load(text) == [("pages", "b", "p", 7)]
    assert load("user,page\nb,p\n") == [("pages", "b", "p")]
    with pytest.raises(InputError, match="value=spins; or value= for none"):
        load("user,page,spins\nb,p,7\n")


def test_a_store_that_remembers_nothing_keeps_its_values(write):
    readings = presumed_readings(["pages"], ["likes"])
    table = write("a.csv", "user,tag,plays\na,p,5\n")
    inputs = open_likes(Reader(), pages=table, sources=["pages"], readings=readings, may_add=True)
    assert [batch.values.tolist() for batch in inputs.batches()] == [[5]]
    assert inputs.readings["pages"].columns == {"user": "user", "page": "tag", "value": "plays"}


def test_settings_are_remembered(load):
    first = "who,what,event,plays,date\n1.0,p|q,like,0,13/1/1970\n2.0,r,view,0,1/1/1970\n"
    load(
        first, header=True, list_separator="|", where="event=like", float_ids=True, columns="value="
    )
    later = first.replace("13/1", "2/1").replace("p|q", "x|y")
    assert load(later) == [("pages", "1", "x", 86_400_000), ("pages", "1", "y", 86_400_000)]
    assert load("user,page\nb,p\n") == [("pages", "b", "p")]
    with pytest.raises(InputError, match="--pages-where"):
        load("who,what,action\n1,p,view\n")


def test_sources_are_told_apart(load):
    tags, groups = "user,tag\na,1\n", "user,group\na,2\n"
    expected = load(tags, groups, names=["tags.csv", "groups.csv"])
    assert expected == [("pages", "a", "1"), ("pages2", "a", "2")]
    assert load(groups, tags) == expected[::-1]
    assert load(groups) == expected[1:]
    assert load("user,page\na,1\n", "user,page\na,2\n") == expected
    assert load("a,2\n", "a,1\n", names=["groups.csv", "tags.csv"]) == expected[::-1]
    for tables, settings in (
        ([tags, tags], {}),
        (["user,page\na,1\n"], {}),
        ([groups], {"name": "pages"}),
    ):
        with pytest.raises(InputError, match="source"):
            load(*tables, **settings)


def test_mutual_friends_are_remembered(load):
    load("to,from\nb,a\n", option="friends", mutual_friends=True)
    both = [("friends", "a", "c"), ("friends", "c", "a")]
    assert load("to,from\nc,a\n", option="friends") == both
    assert load("to,from\nc,a\n", name="friends") == both


def test_one_way_friendships_cannot_become_half_mutual(load):
    load("user,friend\na,b\n", option="friends")
    with pytest.raises(InputError, match="one way"):
        load("user,friend\na,c\n", option="friends", mutual_friends=True)


def test_purchases_are_remembered_and_removals_not_filtered(write):
    def items(**tables):
        inputs = open_purchases(Reader(), **tables)
        return inputs.readings, [(b.kind, b.things.to_list()) for b in inputs.batches()]

    log = write("log.csv", "user,shop,ware,event\na,s,x,buy\na,s,y,refund\n")
    readings, found = items(items=Source(log, columns="item=ware", where="event=buy"))
    assert found == items(items=log, readings=readings)[1] == [("items", ["x"])]
    assert items(items=log, readings=readings, removing=True)[1] == [("items", ["x", "y"])]
    stars = write("stars.csv", "user,item,stars\na,x,1\n")
    assert items(items=stars, rated_items=True)[1] == [("ratings", ["x"])]
