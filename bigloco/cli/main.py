"""The entry point."""

import gc
import os
import signal

from bigloco.cli.app import cli


def main() -> None:
    # Arrow's own allocator keeps freed memory, which would count against --memory.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make many objects and little garbage; collecting after each few costs a tenth of a
    # second.
    gc.set_threshold(100_000)
    try:
        cli(prog_name="bigloco")
    finally:
        gc.freeze()
