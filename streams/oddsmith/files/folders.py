"""The files that a command's paths stand for."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from oddsmith.errors import UserError

_NOT_DATA = re.compile(r"[._].*|(?i:readme|license)(\..*)?")
_TABLE_FORMATS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/version-hint.text": "an Iceberg"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

Partition = dict[str, str]
"""The fields that Spark and Hive write into the names of folders, as in `country=BR/`."""


def files_in(paths: Sequence[Path]) -> dict[Path, Partition]:
    """Each file once, in the order given, and those of a folder by name: `day_2` before `day_10`."""
    found: dict[Path, tuple[Path, Partition]] = {}
    for path in paths:
        files = list(_walk(path, {})) if path.is_dir() else [(path, {})]
        if not files:
            raise UserError(f"The folder {path} holds no files. Check the path.")
        for file, partition in files:
            found.setdefault(file.resolve(), (file, partition))
    return dict(found.values())


def _walk(folder: Path, partition: Partition) -> Iterator[tuple[Path, Partition]]:
    for marker, kind in _TABLE_FORMATS.items():
        if (folder / marker).exists():
            raise UserError(
                f"{folder} is {kind} table, whose files include rows that were deleted or replaced. "
                "Export it as plain Parquet."
            )
    for entry in sorted(folder.iterdir(), key=_natural_order):
        if _NOT_DATA.fullmatch(entry.name):
            continue
        if not entry.is_dir():
            yield entry, partition
        elif not entry.is_symlink():
            field, equals, value = entry.name.partition("=")
            inner = {unquote(field): unquote(value).replace(_NULL_PARTITION, "")} if field and equals else {}
            yield from _walk(entry, partition | inner)


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), path.name)
