import os

import fsspec
import pyarrow.parquet as pq
import pytest

import bigloco
from bigloco.errors import DamageError, StorageError
from bigloco.runtime.location import locate
from bigloco.store.transaction import transaction
from tests.runtime import servers
from tests.support import as_matrix, assert_close, scores, table_of


@pytest.fixture(scope="module")
def s3():
    port = servers.free_port()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        settings = {
            "ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "ACCESS_KEY_ID": "dummy",
            "SECRET_ACCESS_KEY": "dummy",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        with servers.process("moto.server", "-H", "127.0.0.1", "-p", port):
            servers.wait_until(lambda: servers.listens(port))
            system = fsspec.filesystem("s3", use_listings_cache=False)
            system.mkdir("shop")
            yield system


def test_whole_job_in_a_bucket(s3, tall, model):
    for name, table in (
        ("likes/0", table_of(tall.likes, "page")),
        ("items", table_of(tall.purchases, "item")),
    ):
        pq.write_table(table, f"shop/{name}.parquet", filesystem=s3)
    s3.pipe(
        "shop/new.csv",
        "".join(f"{u},{p}\n" for u, p in zip(*tall.new_likes.nonzero(), strict=True)).encode(),
    )
    bigloco.ingest("s3://shop/data.zarr", "s3://shop/likes", "s3://shop/it*.parquet")
    expected = scores(
        bigloco.fit(tall.store, model, rank=4, penalty=1, max_passes=3)["model"], tall.new_likes
    )
    remote = bigloco.fit("s3://shop/data.zarr", rank=2, penalty=1)["model"]
    with servers.cluster(1) as (client, _):
        bigloco.fit("s3://shop/data.zarr", rank=4, penalty=1, max_passes=3, scheduler=client)
        bigloco.recommend(
            remote, "s3://shop/new.csv", top=40, out="s3://shop/parts", scheduler=client
        )
    bigloco.recommend(remote, "s3://shop/new.csv", top=40, out="s3://shop/recs.parquet")
    for out in ("shop/parts", "shop/recs.parquet"):
        assert_close(as_matrix(pq.read_table(out, filesystem=s3)), expected)
    assert len(s3.ls(remote)) == 2 and not [name for name in s3.find("shop") if "/." in name]

    s3.rm(chunk := s3.glob("shop/data.model.zarr/g-*/factors/items/c.*")[0])
    with pytest.raises(DamageError, match=chunk):
        bigloco.load_model(remote)


def test_the_slower_of_two_writers_is_refused(s3):
    path, likes = "s3://shop/race.zarr", {"user": ["a"], "page": ["p"]}
    bigloco.ingest(path, likes)
    with (
        pytest.raises(StorageError, match="Another process changed"),
        transaction(locate(path), "store") as slow,
    ):
        slow.write("anything", table_of([[1]], "page")["user"].to_numpy())
        bigloco.ingest(path, {"user": ["b"], "page": ["p"]}, append=True)
        slow.commit({})
    assert bigloco.verify(path)["ok"] and bigloco.info(path)["users"] == 2 and len(s3.ls(path)) == 2


def test_failed_output_never_appears(s3):
    with pytest.raises(KeyboardInterrupt), locate("s3://shop/half.csv").publish() as file:
        file.write(bytes(10 << 20))
        raise KeyboardInterrupt
    assert not s3.exists("shop/half.csv")
    with pytest.raises(StorageError, match="s3://absent"):
        bigloco.ingest("s3://absent/data.zarr", {"user": ["a"], "page": ["p"]})
