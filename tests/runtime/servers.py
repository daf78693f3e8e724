"""Real servers on 127.0.0.1, for the length of a test."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def process(*arguments, prefix=(), **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [*prefix, sys.executable, "-m", *map(str, arguments)], **quiet, **options
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def wait_until(ready):
    deadline = time.monotonic() + 60
    while not ready():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


_LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@contextmanager
def scheduler(protocol="tcp", **options):
    port = free_port()
    with process(
        "distributed.cli.dask_scheduler", *_LOCAL, "--port", port, "--protocol", protocol, **options
    ):
        wait_until(lambda: listens(port))
        yield f"{protocol}://127.0.0.1:{port}"


def worker(address, memory="2GB", **options):
    return process(
        "distributed.cli.dask_worker",
        address,
        *_LOCAL,
        "--no-nanny",
        "--nthreads",
        1,
        "--memory-limit",
        memory,
        **options,
    )


@contextmanager
def cluster(workers=2):
    """A client, and the workers' processes."""
    from distributed import Client

    with ExitStack() as stack:
        address = stack.enter_context(scheduler())
        children = [stack.enter_context(worker(address)) for _ in range(workers)]
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(workers, timeout=60)
        yield client, children
