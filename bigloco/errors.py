"""The errors that bigloco raises on purpose. Each says what, where, and what to do next."""


class BiglocoError(Exception):
    """Base of every error that a user can mend."""


class InputError(BiglocoError, ValueError):
    """A file, table or option that cannot be used as it is."""


class StorageError(BiglocoError):
    """A store, model or output that cannot be opened or written."""


class DamageError(StorageError):
    """A stored chunk or manifest that is lost, cut or altered."""


class BusyError(StorageError):
    """A store, model or output that another process is writing, or has just changed."""


class BudgetError(BiglocoError):
    """A job that does not fit its memory budget or its scratch disk."""


class ClusterError(BiglocoError):
    """A dask cluster that cannot run the job."""


class PlatformError(BiglocoError):
    """An operating system that bigloco does not run on."""

    def __str__(self) -> str:
        return "bigloco runs on Linux and macOS. On Windows, run it in WSL or a Linux container."


class DivergenceError(BiglocoError):
    """Training that left the range of finite numbers."""
