"""Reaching a dask cluster, and checking it before any work is sent."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from distributed import Client

import bigloco
from bigloco.errors import ClusterError
from bigloco.runtime.cluster import Cluster, patience, running_workers
from bigloco.runtime.location import Location
from bigloco.runtime.owners import new_mark
from bigloco.runtime.progress import log
from bigloco.runtime.scratch import SCRATCH_PREFIX
from bigloco.runtime.workers import Tickets

_CONNECT_SECONDS = 5
#: Workers that were asked for together arrive within about this time of each other.
_SETTLE_SECONDS = 2


@contextmanager
def connect(
    scheduler: str | Client, reads: Sequence[Location], scratch: Location, writes: Location | None
) -> Iterator[Cluster]:
    with ExitStack() as stack:
        client = (
            scheduler if isinstance(scheduler, Client) else stack.enter_context(_open(scheduler))
        )
        _check_version(client.run_on_scheduler(_version_finder()), "The scheduler")
        stack.enter_context(_workers_awaited(client))
        for address, theirs in client.run(_version_finder(), on_error="ignore").items():
            _check_version(theirs, f"The worker at {address}")
        _check_paths(client, reads, {scratch, writes.parent if writes else scratch})
        client.register_plugin(Tickets())
        cluster = Cluster(client)
        stack.callback(cluster.close)
        yield cluster


def _open(address: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise ClusterError(
            f"Cannot reach a dask scheduler at {address}: {error}. Check the address, "
            "and for tls:// dask's distributed.comm.tls settings."
        ) from None


@contextmanager
def _workers_awaited(client: Client) -> Iterator[None]:
    """An adaptive cluster starts workers only for tasks, and keeps one that holds a result."""
    assert client.scheduler
    address, deadline = client.scheduler.address, time.monotonic() + patience()
    call = client.submit(int, key=f"bigloco-call-{secrets.token_hex(8)}")
    try:
        if not running_workers(client):
            log.info(f"Waiting up to {patience():g} s for a worker to join {address}.")
            while not (count := len(running_workers(client))):
                if time.monotonic() > deadline:
                    raise ClusterError(
                        f"The scheduler at {address} has had no workers that can run tasks for "
                        f"{patience():g} s. Start some: dask worker {address}"
                    )
                time.sleep(0.1)
            time.sleep(_SETTLE_SECONDS)
            while count < (count := len(running_workers(client))):
                time.sleep(_SETTLE_SECONDS)
        yield
    finally:
        call.release()


def _version_finder() -> Callable[[], str]:
    # A nested function travels by value, so it runs even where bigloco is absent.
    def installed() -> str:
        try:
            return f"bigloco {__import__('bigloco').__version__}"
        except (ImportError, AttributeError):
            return "no bigloco"

    return installed


def _check_version(theirs: str, who: str) -> None:
    if theirs != (ours := f"bigloco {bigloco.__version__}"):
        raise ClusterError(
            f"{who} has {theirs}, but this is {ours}. "
            "Install the same version on the scheduler and on every worker."
        )


def _check_paths(client: Client, reads: Sequence[Location], shared: set[Location]) -> None:
    """A folder of the same name is not enough: workers must see a file that we just wrote."""
    probes = {folder: folder / (SCRATCH_PREFIX + new_mark()) for folder in shared}
    with ExitStack() as stack:
        for probe in probes.values():
            probe.write(b"")
            stack.callback(probe.discard)
        for named, path in (probes | {path: path for path in reads}).items():
            for address, seen in client.run(partial(path.exists), on_error="return").items():
                # An OSError is from a worker that has just died.
                if seen is not True and not isinstance(seen, OSError):
                    raise ClusterError(
                        f"The worker at {address} cannot see {named}. Use a path that every "
                        "worker mounts, or object storage that they have credentials for."
                        + (f" It said: {seen}" if seen else "")
                    )
