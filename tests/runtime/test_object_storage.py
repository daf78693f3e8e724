import asyncio
import io
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import bigloco
from bigloco.errors import BusyError, DamageError, StorageError
from bigloco.runtime.buckets import part_bytes
from bigloco.runtime.executor import open_runtime
from bigloco.runtime.location import locate
from bigloco.store.arrays import write_array
from bigloco.store.transaction import transaction
from tests.runtime import clouds, servers
from tests.support import as_matrix, assert_close, pairs, scores, table_of

LIKES = {"user": ["a", "b"], "page": ["p", "p"]}


@pytest.fixture(scope="module")
def moto():
    with clouds.s3() as server:
        yield server


@pytest.fixture
def s3(moto):
    yield moto
    moto.meddle = None


@pytest.fixture(params=["s3", "az"])
def bucket(request):
    if request.param == "s3":
        request.getfixturevalue("s3")
        yield "s3a://shop"
    elif program := shutil.which("azurite-blob"):
        with clouds.azure(program):
            yield "az://shop"
    else:
        pytest.skip("Azurite is not installed: npm install -g azurite")


def keys(s3, prefix):
    found = s3.client.list_objects_v2(Bucket="shop", Prefix=prefix)
    return [entry["Key"] for entry in found.get("Contents", [])]


def test_whole_job_in_a_bucket(bucket, tall, model):
    job = locate(f"{bucket}/job [1]")
    for name, table in (
        ("likes/0", table_of(tall.likes, "page")),
        ("items", table_of(tall.purchases, "item")),
        ("new", table_of(tall.new_likes, "page")),
    ):
        with (job / f"{name}.parquet").publish() as file:
            pq.write_table(table, file)
    bigloco.ingest(f"{job}/data.zarr", f"{job}/likes", f"{bucket}/job*/it*.parquet")
    options = {"rank": 4, "penalty": 1, "max_passes": 3}
    expected = scores(bigloco.fit(tall.store, model, **options)["model"], tall.new_likes)
    remote = bigloco.fit(f"{job}/data.zarr", rank=2, penalty=1)["model"]
    with servers.cluster(1) as (client, _):
        bigloco.fit(f"{job}/data.zarr", **options, scheduler=client)
        bigloco.recommend(remote, f"{job}/new.parquet", top=40, out=f"{job}/out", scheduler=client)
    bigloco.recommend(remote, f"{job}/new.parquet", top=40, out=f"{job}/recs.parquet")
    for out in ("out/part-00000.parquet", "recs.parquet"):
        assert_close(as_matrix(pq.read_table(io.BytesIO((job / out).read()))), expected)
    assert len(locate(remote).names()) == 2 and bigloco.verify(remote)["ok"]
    assert not [file for file in job.files() if "/." in file.url]

    (chunk,) = locate(f"{bucket}/job*/data.model.zarr/g-*/factors/items/c.*").matches()
    chunk.remove()
    with pytest.raises(DamageError, match=re.escape(chunk.url)):
        bigloco.load_model(remote)


def test_the_slower_of_two_writers_is_refused(bucket):
    root = locate(f"{bucket}/race.zarr")
    for users in (2, 3):  # Both when the store is new and when it is replaced.
        with (
            pytest.raises(BusyError, match="Another process changed"),
            transaction(root, "store") as slow,
        ):
            slow.write("anything", np.arange(3))
            more = {"user": ["a", "b", "c"][:users], "page": ["p"] * users}
            bigloco.ingest(root.url, more, append=users > 2)
            slow.commit({})
        assert bigloco.verify(root.url)["ok"] and bigloco.info(root.url)["users"] == users
        assert len(root.names()) == 2


def test_a_write_between_the_look_and_the_swap_stands(s3):
    file = locate("s3a://shop/swapped")
    file.write(b"old")

    def overtake(request):
        if "HTTP_IF_MATCH" in request:
            s3.client.put_object(Bucket="shop", Key="swapped", Body=b"theirs")

    s3.meddle = overtake
    assert not file.replace(b"ours", b"old") and file.read() == b"theirs"


@pytest.mark.parametrize("header", ["HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"])
def test_a_server_that_drops_conditions_is_refused(s3, header):
    s3.meddle = lambda request: request.pop(header, None) and None
    with pytest.raises(StorageError, match="ignores conditional writes"):
        bigloco.ingest("s3://shop/careless.zarr", LIKES)
    assert not keys(s3, "careless")


def test_brackets_are_no_glob(s3):
    for name in ("run1/a", "run[1]/a", "run[1]x"):
        locate(f"s3://shop/{name}").write(b"x")
    locate("s3://shop/run[1]").remove()
    assert keys(s3, "run") == ["run1/a", "run[1]x"]


def test_forgetting_succeeds_only_once_the_old_data_is_gone(s3):
    path = "s3://shop/forget.zarr"
    bigloco.ingest(path, LIKES)

    def deny(request):
        if request["REQUEST_METHOD"] == "DELETE":
            return "403 Forbidden", b"<Error><Code>AccessDenied</Code></Error>"
        if "delete" in request["QUERY_STRING"]:
            body = request["wsgi.input"].read(int(request["CONTENT_LENGTH"]))
            refusal = b"<Error>%s<Code>AccessDenied</Code><Message>No</Message></Error>"
            errors = b"".join(refusal % key for key in re.findall(b"<Key>.*?</Key>", body))
            return "200 OK", b"<DeleteResult>%s</DeleteResult>" % errors
        return None

    s3.meddle = deny
    for _ in range(2):
        with pytest.raises(StorageError, match="still holds the old data.*AccessDenied"):
            bigloco.ingest(path, forget={"user": ["a"]})
    s3.meddle = None
    bigloco.ingest(path, forget={"user": ["a"]})
    assert len(locate(path).names()) == 2 and set(pairs(path)) == {("b", "p")}


def test_a_replaced_store_raises_and_never_reads_zeros(s3):
    path = "s3://shop/open.zarr"
    bigloco.ingest(path, LIKES)
    array = bigloco.open_store(path).to_zarr()["likes/by_user/indptr"]
    assert array[:].tolist() == [0, 1, 2]
    bigloco.ingest(path, {"user": ["c"], "page": ["p"]}, append=True)
    with pytest.raises(DamageError, match="newer version"):
        array[:]


def test_folder_markers_are_neither_files_nor_content(s3):
    for key in ("in/", "in/empty/", "in_$folder$", "made.zarr/"):
        s3.client.put_object(Bucket="shop", Key=key, Body=b"")
    locate("s3://shop/in/a.csv").write(b"user,page\na,p\n")
    locate("s3://shop/in/_SUCCESS").write(b"")
    assert [file.name for file in locate("s3://shop/in").files()] == ["_SUCCESS", "a.csv"]
    assert bigloco.ingest("s3://shop/made.zarr", "s3://shop/in/")["likes"] == 1


def test_a_second_fit_leaves_the_scratch_of_the_first(s3):
    place = {"writes": locate("s3://shop/two/model"), "scratch": "s3://shop/two", "resumable": True}
    with open_runtime(**place) as first:
        (first.scratch / "panel").write(b"x")
        with open_runtime(**place) as second, open_runtime(scratch="s3://shop/two"):
            (second.scratch / "panel").write(b"y")
        assert (first.scratch / "panel").read() == b"x"
    assert not keys(s3, "two")


def test_large_objects_move_in_parts_and_failed_ones_never_appear(s3):
    file, content = locate("s3://shop/large"), np.random.default_rng(0).bytes(9 << 20)
    with pytest.raises(KeyboardInterrupt), file.publish() as stream:
        stream.write(content)
        raise KeyboardInterrupt
    assert not file.exists()
    with file.publish() as stream:
        stream.write(content)
    assert s3.client.head_object(Bucket="shop", Key="large")["ETag"].endswith('-2"')
    with file.open() as stream:
        assert stream.read() == content and stream.seek(5) and stream.read(3) == content[5:8]
    with pytest.raises(StorageError, match="replaced while"), file.open() as stream:
        file.write(content[:100])
        stream.read(1)
    assert all(size / part_bytes(size) <= 10_000 for size in (85 * 10**9, 5 << 40))


def test_arrays_of_many_chunks_even_inside_an_event_loop(s3, monkeypatch):
    monkeypatch.setattr("bigloco.store.arrays.CHUNK_BYTES", 80)

    async def notebook():
        return write_array(locate("s3://shop/array"), np.arange(125)).read(5, 123)

    assert asyncio.run(notebook()).tolist() == list(range(5, 123))


def test_each_mistake_has_its_message(s3):
    for url, why in (("s3://absent/a", "no bucket s3://absent"), ("ftp://127.0.0.1/a", "gs://")):
        with pytest.raises(StorageError, match=why):
            bigloco.ingest(url, LIKES)
    locate("s3://shop/a").exists()
    s3.meddle = lambda request: ("400 Bad Request", b"<Error><Code>ExpiredToken</Code></Error>")
    with pytest.raises(StorageError, match="credentials have expired"):
        bigloco.info("s3://shop/data.zarr")


def test_a_web_server_and_google_s_client_can_be_read(s3, store):
    table = b"user,page\na,p\n"
    s3.client.put_object(Bucket="shop", Key="public.csv", Body=table, ACL="public-read")
    for url in (f"{s3.url}/shop/public.csv", "gs://shop/public.csv"):
        assert bigloco.ingest(store, url, overwrite=True)["likes"] == 1
