"""The time and peak memory of a command."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# A child inherits its parent's high-water mark, so a small process of its own starts the command.
_STARTER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    #: The JSON object that the command printed.
    result: dict


def measure(command: list[str], checkout: Path | None = None) -> Measurement:
    """Raises `RuntimeError`, with the command's last words, if it fails.

    `python -m bigloco` runs the code of the `checkout`, if one is given.
    """
    done = subprocess.run(
        [sys.executable, "-S", "-c", _STARTER, *command],
        capture_output=True,
        text=True,
        cwd=checkout,
    )
    if done.returncode:
        raise RuntimeError((done.stderr.strip().splitlines() or ["killed"])[-1])
    *_, printed, usage = done.stdout.strip().splitlines()
    seconds, peak = usage.split()
    return Measurement(float(seconds), int(peak), json.loads(printed))
