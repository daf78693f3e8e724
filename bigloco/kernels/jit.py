"""How kernels are compiled and cached.

numba's cache watches only a kernel's own file, though kernels inline code from the others, and it
does not know whether bounds were checked. So the cache's folder is named after both.
"""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numba
from numba.core import event
from numba.core.compiler import Compiler, Flags

from bigloco.errors import PlatformError

try:
    import fcntl
except ImportError:
    raise PlatformError from None


class _Uncounted(Compiler):
    """Compiles with no counting of references, which more than doubles the time of a scan.

    Kernels allocate nothing, so they have nothing to count.
    """

    def __init__(self, *arguments: Any) -> None:
        next(one for one in arguments if isinstance(one, Flags)).nrt = False
        super().__init__(*arguments)


_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "pipeline_class": _Uncounted,
}


def _locked(folder: Path) -> IO[bytes]:
    file = (folder / "lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
    except OSError:
        file.close()
        raise
    return file


def _cache_folder() -> Path | None:
    """The first usual place that can be written and locked. With none, each process compiles."""
    package = Path(__file__).parent
    sources = b"".join(map(Path.read_bytes, sorted(package.glob("*.py"))))
    name = f"bigloco-{hashlib.sha256(sources).hexdigest()[:16]}"
    name += "-checked" * bool(numba.config.BOUNDSCHECK)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    for place in filter(None, (numba.config.CACHE_DIR, package / "__pycache__", f"{home}/numba")):
        folder = Path(place, name)
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            _locked(folder).close()
            return folder
    return None


_FOLDER = _cache_folder()
_cached: set[Any] = set()


class _OneSaveAtATime(event.Listener):
    """numba numbers its files with no lock, so two processes could give two kernels one number.

    It saves a kernel between the end of compiling it and the release of its compiler's lock.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[int, IO[bytes]] = {}

    def on_start(self, happening: Any) -> None:
        pass

    def on_end(self, happening: Any) -> None:
        if held := self._held.pop(threading.get_ident(), None):
            held.close()
        if happening.kind == "numba:compile" and happening.data["dispatcher"] in _cached:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._held[threading.get_ident()] = _locked(self._folder)


if _FOLDER:
    _listener = _OneSaveAtATime(_FOLDER)
    event.register("numba:compile", _listener)
    event.register("numba:compiler_lock", _listener)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use. A kernel cannot allocate: its caller passes every array in."""
    if not _FOLDER:
        return numba.njit(function, **_OPTIONS)
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_FOLDER)
    try:
        compiled = numba.njit(function, cache=True, **_OPTIONS)
    finally:
        numba.config.CACHE_DIR = usual
    _cached.add(compiled)
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """A part of other kernels, too short-lived to pay for a call."""
    return numba.njit(function, forceinline=True, **_OPTIONS)
