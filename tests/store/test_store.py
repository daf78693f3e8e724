import multiprocessing
import shutil
from functools import partial

import numpy as np
import pytest
import scipy.sparse
import zarr

import bigloco
from bigloco.errors import DamageError, StorageError
from bigloco.model.stored import StoredModel
from bigloco.runtime.location import locate
from bigloco.runtime.shared import Memo
from bigloco.store.arrays import Array, write_array
from bigloco.store.matrix import Matrix
from bigloco.store.snapshot import pinned, read_snapshot
from bigloco.store.transaction import transaction
from tests.support import Shop, assert_close, contents, scores


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setattr("bigloco.store.arrays.CHUNK_BYTES", 256)
    shop = Shop.build(tmp_path, 40, 60, 8)
    return shop, tmp_path / bigloco.fit(shop.store, rank=4, penalty=1, intercept=True)["model"]


def test_zarr_reads_what_we_write(small):
    for path in (small[0].store, small[1]):
        snapshot = read_snapshot(path)
        group = zarr.open_group(path, mode="r")[snapshot.generation]
        for name, array in snapshot.arrays().items():
            np.testing.assert_array_equal(group[name][...], array.read())
    group = bigloco.open_store(small[0].store).to_zarr()["likes/by_user"]
    matrix = scipy.sparse.csr_array(
        tuple(group[part][:] for part in ("data", "indices", "indptr")), tuple(group.attrs["shape"])
    )
    assert group.attrs["encoding-type"] == "csr_matrix" and matrix.sum() == small[0].likes.sum()


HARMS = {
    "lost": lambda chunk: chunk.unlink(),
    "cut": lambda chunk: chunk.write_bytes(chunk.read_bytes()[:-5]),
    "emptied": lambda chunk: chunk.write_bytes(b""),
    "altered": lambda chunk: chunk.write_bytes(
        bytes([chunk.read_bytes()[0] ^ 1]) + chunk.read_bytes()[1:]
    ),
}


@pytest.mark.parametrize("harm", HARMS)
def test_no_damaged_chunk_goes_unnoticed(small, tmp_path, harm):
    shop, model = small
    expected, refusals = scores(model, shop.new_likes), 0
    for root in (shop.store, model):
        for chunk in [*root.rglob("c.0"), *root.rglob("c.0.0")]:
            whole = chunk.read_bytes()
            HARMS[harm](chunk)
            with pytest.raises(DamageError, match=str(chunk)):
                bigloco.verify(root)
            try:
                used = (
                    model
                    if root == model
                    else bigloco.fit(root, tmp_path / "again", rank=4, penalty=1, intercept=True)[
                        "model"
                    ]
                )
                assert_close(scores(used, shop.new_likes), expected, 1e-6)
            except DamageError as error:
                assert str(chunk) in str(error)
                refusals += 1
            chunk.write_bytes(whole)
    assert refusals > 20


def test_a_valid_chunk_in_the_wrong_place_is_damage(small):
    folder = next(small[0].store.glob("g-*/likes/by_page/indices"))
    shutil.copy(folder / "c.0", folder / "c.1")
    with pytest.raises(DamageError, match=r"c\.1"):
        bigloco.fit(small[0].store, rank=4, penalty=1)


def test_manifest_and_metadata_are_checked(small):
    store = small[0].store
    for name in ("users/text", "likes"):
        next(store.glob(f"g-*/{name}/zarr.json")).write_text("{}")
    with pytest.raises(DamageError, match="(?s)(?=.*users/text/zarr.json)(?=.*likes/zarr.json)"):
        bigloco.verify(store)
    text = (store / "zarr.json").read_text()
    for changed, why in (
        (text[:-40], "cut or altered"),
        (text.replace('"users": 40', '"users": 41'), "cut or altered"),
        (text.replace('"format_version": 2', '"format_version": 3'), "format version 3"),
    ):
        (store / "zarr.json").write_text(changed)
        with pytest.raises(StorageError, match=why):
            bigloco.info(store)


def test_wrong_paths_create_nothing(small, tmp_path):
    before = contents(tmp_path)
    with pytest.raises(StorageError, match="does not exist"):
        bigloco.fit(tmp_path / "typo.zarr")
    with pytest.raises(StorageError, match="is a store, not a model"):
        bigloco.recommend(small[0].store, small[0].new_likes)
    assert contents(tmp_path) == before and not (tmp_path / "typo.zarr").exists()


def test_one_writer_at_a_time(small):
    with (
        transaction(locate(small[1]), "model"),
        pytest.raises(StorageError, match="Another bigloco process"),
    ):
        bigloco.fit(small[0].store, rank=2, penalty=1)


def test_a_generation_that_lost_files_is_not_published(small):
    with (
        pytest.raises(StorageError, match="removed files"),
        transaction(locate(small[1]), "model") as writing,
    ):
        writing.write("order", np.arange(3))
        writing.folder.remove()
        writing.commit({})
    assert bigloco.info(small[1])["rank"] == 4


def test_a_reader_keeps_its_model_while_a_new_one_is_published(small):
    shop, model = small
    with pinned(model) as snapshot:
        bigloco.fit(shop.store, rank=2, penalty=1)
        assert bigloco.Recommender(StoredModel(snapshot)).scorer.item_factors.shape[1] == 4
        assert bigloco.info(model)["rank"] == 2
    bigloco.fit(shop.store, rank=3, penalty=1)
    assert len(list(model.glob("g-*"))) == 1


def test_offsets_past_two_to_the_31(tmp_path):
    """Only the chunk that is read exists."""
    base, step = 2**32 + 2**20, 2**10
    indices = Array(locate(tmp_path / "indices"), (base + 5,), "int32", step)
    last = indices.write_chunk(base // step, np.array([1, 2, 0, 1, 2]))
    indices = Array(indices.location, indices.shape, "int32", step, (0,) * (base // step) + (last,))
    indptr = write_array(locate(tmp_path / "indptr"), np.array([0, base, base + 2, base + 5]))
    marks = np.array([[0, 0], [1, base], [3, base + 5]])
    matrix = Matrix(3, indptr, {"indices": indices}, marks, memo=Memo())
    assert matrix.counts().tolist() == [base, 2, 3] and matrix.shares(2) == [(0, 1), (1, 3)]
    assert matrix.take(np.array([2])).indices.tolist() == [0, 1, 2]


def test_writer_counts_past_two_to_the_31(tmp_path):
    from bigloco.store.matrix import MatrixWriter

    writer = MatrixWriter(locate(tmp_path), 3, ["indices"])
    writer._fields["indices"].rows = 2**31 - 1
    writer.append(np.array([0, 2]), {"indices": np.array([0, 1], np.int32)})
    assert writer.close().indptr.read()[-1] == 2**31 + 1


def test_an_open_store_stays_as_it_was_for_as_long_as_it_is_used(store):
    bigloco.ingest(store, {"user": ["a", "b"], "page": ["p", "p"]})
    array = bigloco.open_store(store).to_zarr()["likes/by_user/indptr"]
    bigloco.ingest(store, {"user": ["c"], "page": ["p"]}, append=True)
    assert array[:].tolist() == [0, 1, 2] and len(list(store.glob("g-*"))) == 2
    bigloco.ingest(store, forget={"user": ["a"]})
    with pytest.raises(DamageError, match="is lost"):
        array[:]


@pytest.mark.parametrize("version", [2, 3])
def test_someone_else_s_zarr_is_to_be_ingested(tmp_path, version):
    zarr.create_group(tmp_path / "mine.zarr", zarr_format=version)
    with pytest.raises(StorageError, match="bigloco ingest .* --pages .*mine.zarr/X"):
        bigloco.fit(tmp_path / "mine.zarr")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_can_write(store):
    likes = {"user": ["a"], "page": ["p"]}
    bigloco.ingest(store, likes)
    again = partial(bigloco.ingest, store, likes, overwrite=True)
    (child := multiprocessing.get_context("fork").Process(target=again, daemon=True)).start()
    child.join(60)
    assert child.exitcode == 0
