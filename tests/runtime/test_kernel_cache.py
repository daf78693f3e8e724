"""A copy of the kernels' machinery, with two small kernel files of its own."""

import os
import shutil
import subprocess
import sys

from bigloco.kernels import jit

PART = "from .jit import inlined\n@inlined\ndef part():\n    return {}\n"
WHOLE = """
from .jit import kernel
from .part import part
@kernel
def whole(values, at):
    return values[at] + part()
"""
#: Says whether the cache was locked whenever a file went into it, and whether it was used.
PROGRAM = """
import fcntl, sys, numpy as np
from kernels import jit
from kernels.whole import whole
free = []

def audit(event, arguments):
    if event == "os.rename" and ".nb" in str(arguments[1]):
        with open(jit._FOLDER / "lock") as lock:
            try:
                free.append(fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB))
            except BlockingIOError:
                pass

sys.addaudithook(audit)
try:
    print(whole(np.zeros(3, int)[:2], 2), len(free), len(whole.stats.cache_hits))
except IndexError:
    print("checked")
"""


def test_the_cache_is_locked_never_stale_and_not_needed(tmp_path):
    (folder := tmp_path / "kernels").mkdir()
    shutil.copy(jit.__file__, folder)
    (folder / "whole.py").write_text(WHOLE)

    def output(number, **settings):
        (folder / "part.py").write_text(PART.format(number))
        usual = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
        command = [sys.executable, "-B", "-c", PROGRAM]
        return subprocess.check_output(
            command, cwd=tmp_path, env=usual | settings, text=True
        ).strip()

    assert [output(1), output(1), output(2)] == ["1 0 0", "1 0 1", "2 0 0"]
    assert output(2, NUMBA_BOUNDSCHECK="1") == "checked"
    # A file in the way stops even root, whom a read-only folder would not.
    shutil.rmtree(folder / "__pycache__")
    (folder / "__pycache__").touch()
    assert output(3, XDG_CACHE_HOME=os.devnull) == "3 0 0"
