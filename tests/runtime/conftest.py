import dask.config
import pytest

from tests.runtime import servers


@pytest.fixture(scope="session")
def client():
    """Two workers that no test may harm."""
    with servers.cluster() as (client, _):
        yield client


@pytest.fixture
def impatient():
    with dask.config.set({"bigloco.worker-timeout": "1s"}):
        yield
