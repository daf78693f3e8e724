import pytest
from hypothesis import HealthCheck, settings

from tests.support import ROOT, Shop

settings.register_profile(
    "quick",
    max_examples=30,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def tall(tmp_path_factory):
    return Shop.build(tmp_path_factory.mktemp("tall"), users=400, pages=150, items=40)


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    return Shop.build(tmp_path_factory.mktemp("wide"), users=160, pages=500, items=40)


@pytest.fixture(params=["tall", "wide"])
def shop(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model.zarr"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "data.zarr"


@pytest.fixture(scope="session")
def public():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that no worker is left alone with them at the end."""
    items.sort(key=lambda item: item.path.name != "test_project.py")
