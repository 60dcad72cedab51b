"""A file's bytes, whether it is plain, gzipped or a pipe."""

import shutil
import sys
import tempfile
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from oddsmith.errors import UserError

BLOCK = 8 << 20
"""How much is read at a time."""


class Input:
    """Can be read more than once. What needs a copy for that gets one, until `stack` closes."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.name = "standard input" if str(path) == "-" else str(path)
        self.path = path
        self._stack = stack
        self._raw: pa.NativeFile | None = None
        if str(path) == "-":
            self._replace(sys.stdin.buffer)
        elif path.is_dir():
            raise UserError(f"{path} is a folder. Name a file, or give folders of mail as --spam and --ham.")
        else:
            with path.open("rb") as file:
                if not path.is_file():
                    self._replace(file)
        with self.path.open("rb") as file:
            self._gzipped = file.read(2) == b"\x1f\x8b"
        self._skip_mark()

    @contextmanager
    def open(self, skip: int = 0) -> Iterator[pa.NativeFile]:
        """The content from `skip` bytes on. A byte-order mark is no part of it."""
        # Arrow reads ahead on threads of its own, which must not call back into Python.
        self._raw = raw = pa.OSFile(bytes(self.path))
        try:
            stream = pa.CompressedInputStream(raw, "gzip") if self._gzipped else raw
            stream.read(self._mark + skip)
            yield stream
        except OSError as error:
            if error.errno or not self._gzipped:
                raise
            raise UserError(
                f"{self.name} is a damaged or cut-off gzip file ({error}). Copy it again."
            ) from None
        finally:
            # Those threads may still be reading, so the file closes with its last user.
            self._raw = None

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def whole(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    @property
    def share_read(self) -> float:
        if self._raw is None or self._raw.closed:
            return 1.0
        return self._raw.tell() / max(1, self.path.stat().st_size)

    def unpacked(self) -> Path:
        """The path of a plain file, for formats that are not read from start to end."""
        if self._gzipped:
            with self.open() as stream:
                self._replace(stream)
        return self.path

    def transcode(self, encoding: str) -> None:
        """From here on, the bytes are UTF-8."""
        with self.open() as stream:
            try:
                self._replace(pa.transcoding_input_stream(stream, encoding, "utf-8"))
            except UnicodeError as error:
                raise UserError(f"{self.name} is not in {encoding}: {error}. Check --encoding.") from None
        self._skip_mark()

    def _skip_mark(self) -> None:
        self._mark = 0
        self._mark = len(BOM_UTF8) if self.head(len(BOM_UTF8)) == BOM_UTF8 else 0

    def _replace(self, stream: IO[bytes]) -> None:
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="oddsmith-"))
        self.path, self._gzipped, self._mark = Path(folder, "copy"), False, 0
        with self.path.open("wb") as copy:
            shutil.copyfileobj(stream, copy, BLOCK)


def not_utf8(where: str) -> UserError:
    return UserError(
        f"{where} is not UTF-8 text. Save it as UTF-8, or name its encoding, as in --encoding cp1252 or "
        "--encoding utf-16."
    )
