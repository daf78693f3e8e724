"""Shared disks, and what they may lack. No test can mount one, so its system calls stand in."""

import errno
import os
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import bigloco
from bigloco.errors import BusyError, StorageError
from bigloco.runtime import budget, leases
from bigloco.runtime.executor import open_runtime
from bigloco.runtime.location import locate
from bigloco.store.arrays import write_array
from bigloco.store.transaction import transaction
from tests.support import pairs

LIKES = {"user": ["a"], "page": ["p"]}
ELSEWHERE = "00000000_00000000_1_00000000"


def failing(number, call=None, when=lambda *arguments: True):
    def fail(*arguments, **options):
        if when(*arguments):
            raise OSError(number, os.strerror(number))
        return call(*arguments, **options)

    return fail


LACKS = {
    "locks": ("fcntl.flock", failing(errno.ENOSYS)),
    "locks between hosts": ("fcntl.flock", lambda *_: None),
    "hard links": ("os.link", failing(errno.EPERM)),
    "folder renames": ("os.rename", failing(errno.EXDEV, os.rename, lambda a, b: Path(a).is_dir())),
    "folder syncs": (
        "os.fsync",
        failing(errno.EINVAL, os.fsync, lambda file: stat.S_ISDIR(os.fstat(file).st_mode)),
    ),
}


@pytest.mark.parametrize("lack", LACKS)
def test_a_plain_disk_still_has_one_writer_and_safe_scratch(store, tmp_path, monkeypatch, lack):
    bigloco.ingest(store.with_name("compiles"), LIKES, append=False)
    bigloco.ingest(store.with_name("compiles"), LIKES, append=True)
    monkeypatch.setattr(*LACKS[lack])
    with open_runtime(scratch=tmp_path) as live:
        (live.scratch / "file").write(b"x")
        bigloco.ingest(store, LIKES)
        bigloco.ingest(store, {"user": ["b"], "page": ["p"]}, append=True)
        assert (live.scratch / "file").read() == b"x"
    with transaction(locate(store), "store"), pytest.raises(BusyError):
        bigloco.ingest(store, LIKES, overwrite=True)
    assert len(pairs(store)) == 2 and bigloco.verify(store)["ok"] and not list(tmp_path.rglob(".*"))


def test_a_disk_without_rename_is_refused_at_once(store, tmp_path, monkeypatch):
    monkeypatch.setattr("os.replace", failing(errno.ENOSYS))
    with pytest.raises(StorageError, match="cannot be renamed"):
        bigloco.ingest(store, tmp_path / "never read.csv")
    assert not list(tmp_path.iterdir())


def test_another_host_s_scratch_stays_until_it_is_long_abandoned(tmp_path):
    lease = locate(tmp_path) / f".bigloco-scratch-{ELSEWHERE}" / (leases.PREFIX + ELSEWHERE)
    lease.write(b"")
    for hours, kept in ((1, True), (7, False)):
        os.utime(lease, (time.time() - 3600 * hours,) * 2)
        with open_runtime(scratch=tmp_path):
            assert lease.parent.exists() == kept


def test_another_host_s_writer_counts_for_as_long_as_it_renews(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_RENEW_SECONDS", 0.02)
    theirs, ended = leases.Lease(locate(tmp_path), leases.PREFIX + ELSEWHERE), threading.Event()
    theirs.file.write(b"")
    (renewing := threading.Thread(target=theirs.renew_until, args=[ended])).start()
    try:
        with pytest.raises(BusyError), theirs.folder.claim():
            pass
    finally:
        ended.set()
        renewing.join()
    monkeypatch.setattr(leases, "_EXPIRY_SECONDS", 0.1)
    with theirs.folder.claim(), pytest.raises(BusyError, match="took over"):
        theirs.check()


def test_a_late_repeat_of_a_task_changes_no_chunk(tmp_path):
    array = write_array(locate(tmp_path), np.arange(5.0))
    assert array.write_chunk(0, np.arange(5.0) + 1e-9) == array.checksums[0]
    assert array.read().tolist() == [0, 1, 2, 3, 4] and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_from_the_first_byte(tmp_path, mode):
    (file := tmp_path / "out.csv").touch()
    file.chmod(mode)
    with locate(file).publish() as stream:
        stream.write(b"new")
        assert {stat.S_IMODE(one.stat().st_mode) for one in tmp_path.iterdir()} == {mode}
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"new", mode)


@pytest.mark.parametrize(
    "own, limited",
    [
        ("0::/slurm/job_7/step_0/task_0", "slurm/job_7/memory.max"),
        ("0::/user.slice/run.scope", "user.slice/memory.high"),
        ("0::/", "memory.max"),
        ("5:cpu:/a\n4:memory:/slurm/job_7/step_0", "memory/slurm/job_7/memory.limit_in_bytes"),
    ],
)
def test_the_default_budget_finds_the_limit_of_any_ancestor(tmp_path, monkeypatch, own, limited):
    (tmp_path / "own").write_text(own)
    locate(tmp_path / limited).write(b"1000000\n")
    monkeypatch.setattr(budget, "_CGROUPS", tmp_path)
    monkeypatch.setattr(budget, "_OWN_CGROUPS", tmp_path / "own")
    assert budget.parse_budget(None) == 800_000


@pytest.mark.skipif(not Path("/dev/shm").is_mount(), reason="no tmpfs here")
def test_scratch_in_memory_halves_the_default_budget(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    with open_runtime(scratch="/dev/shm") as runtime:
        assert runtime.memory == 40 << 20


def test_windows_gets_one_message():
    program = "import sys; sys.modules['fcntl'] = None; from bigloco.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "info", "x"], capture_output=True)
    assert done.returncode == 1 and done.stderr.count(b"\n") == 1 and b"WSL" in done.stderr
