"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


class _QuickCache(FunctionCache):
    """Loads machine code without first importing numba's whole compiler.

    That import takes a quarter of a second, and code that allocates nothing needs none of it.
    """

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # numba watches only a kernel's own file, but kernels inline code from the others.
        return (*super()._index_key(sig, codegen), _SOURCES)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


_OPTIONS = {
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use. A kernel cannot allocate: its caller passes every array in."""
    compiled = numba.njit(function, **_OPTIONS)
    # With no writable folder for the cache, each process compiles for itself.
    with suppress(RuntimeError):
        compiled._cache = _QuickCache(function)
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """A part of other kernels, too short-lived to pay for a call."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
