"""A joiner's archive on local disk: one file for each array."""

import mmap
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from oddsmith.errors import UserError

_SUFFIX = ".spool"


class DiskArchive:
    """Nothing is synced or checked here: the joiner knows each array's digest, and can write it again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._numbers = {int(file.stem) for file in folder.glob(f"*{_SUFFIX}") if file.stem.isdecimal()}
        except OSError as error:
            raise self._refusal(error) from error

    def put(self, number: int, words: np.ndarray, kept: int = 0) -> None:
        self._numbers.add(number)
        try:
            with self._file(number).open("r+b" if kept else "wb") as file:
                file.seek(kept * words.itemsize)
                file.write(words[kept:].data)
        except OSError as error:
            self.drop(number)
            raise self._refusal(error) from error

    def get(self, number: int) -> np.ndarray:
        """The file is mapped for as long as the array lives, so only the pages that are read take memory."""
        try:
            with self._file(number).open("rb") as file:
                words = file.seek(0, os.SEEK_END) // 8
                pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if words else bytearray()
        except OSError as error:
            raise self._refusal(error) from error
        return np.frombuffer(pages, np.uint64, words)

    def drop(self, number: int) -> None:
        self._numbers.discard(number)
        self._file(number).unlink(missing_ok=True)

    def numbers(self) -> Iterable[int]:
        return list(self._numbers)

    def _file(self, number: int) -> Path:
        return self.folder / f"{number}{_SUFFIX}"

    def _refusal(self, error: OSError) -> UserError:
        return UserError(
            f"Waiting events cannot be kept in {self.folder}: {error.strerror}. "
            "Make room there, choose another --data-dir, or shorten --wait."
        )
