"""Writing a file whole or not at all."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def write_whole(path: Path, pieces: Iterable[Any]) -> int:
    """Returns its size. An interruption or a full disk leaves an earlier file as it was."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with (draft := Path(folder, path.name)).open("wb") as file:
            size = sum(map(file.write, pieces))
        draft.replace(path)
    return size
