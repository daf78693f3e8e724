"""The files that an evaluation is to write."""

from dataclasses import dataclass
from typing import Any

from bigloco.errors import InputError, StorageError
from bigloco.runtime.location import Location
from bigloco.tables.outputs import check_place
from bigloco.tables.writer import check_format


@dataclass(frozen=True)
class Outputs:
    report: Location | None
    per_user: Location | None
    write_split: Location | None
    skip_bad_rows: Location | None
    #: For the report: how many users it shows, and the tables that name their items and pages.
    examples: int
    item_names: Any
    page_names: Any
    raw_ids: bool

    def check(self, *inputs: Any) -> None:
        """Refuse, before any work, what could not be written or would lose something."""
        names = (self.item_names, self.page_names)
        places = {
            "--report": self.report,
            "--per-user": self.per_user,
            "--write-split": self.write_split,
            "--skip-bad-rows": self.skip_bad_rows,
        }
        for option, place in places.items():
            others = [one.url for other, one in places.items() if one and other != option]
            check_place(option, place and place.url, *inputs, *names, *others)
        if not self.report and any(table is not None for table in names):
            raise InputError(
                "--item-names and --page-names are for the report's examples. Add --report."
            )
        if self.report and not self.report.name.lower().endswith((".html", ".htm")):
            raise InputError(
                f"The report is a web page, so end its name in .html, not {self.report.name}."
            )
        if self.report and self.report.is_folder():
            raise InputError(f"--report {self.report} is a folder. Name a file.")
        if self.per_user:
            check_format(self.per_user)
        folder = self.write_split
        if folder and folder.exists() and (not folder.is_folder() or folder.names()):
            raise StorageError(
                "--write-split needs a new or empty folder, so that no fold of another split is "
                f"left in it, but {folder} is not one. Remove it, or name another."
            )
