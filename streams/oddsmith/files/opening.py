"""A file's bytes, whether it is plain, compressed or a pipe."""

import codecs
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa
from xopen import xopen

from oddsmith.errors import UserError

BLOCK = 8 << 20
"""How much is read at a time."""
STANDARD_INPUT = Path("-")


class Input:
    """A plain file that can be read more than once. A pipe or a compressed file is copied for that.

    The copy lasts until `stack` closes. `progress` is told the share of the work on this file that is done.
    """

    def __init__(
        self, path: Path, stack: ExitStack, progress: Callable[[float], None] = lambda share: None
    ) -> None:
        self.name = "standard input" if path == STANDARD_INPUT else str(path)
        self.path = path
        self._stack, self._progress = stack, progress
        self._copy: tempfile.TemporaryDirectory[str] | None = None
        self._reading: pa.NativeFile | None = None
        self._share_before = 0.0
        with open_binary(path) as raw:
            content = _Decompressed(raw, self.name)
            if content.compressed or path == STANDARD_INPUT or not path.is_file():
                self._share_before = 0.5
                self.rewrite(self._reported(content, raw))
        self._skip_mark()

    @contextmanager
    def open(self, skip: int = 0) -> Iterator[pa.NativeFile]:
        """The content from `skip` bytes on. A byte-order mark is no part of it."""
        # Arrow reads ahead on threads of its own, which must not call back into Python.
        self._reading = stream = pa.OSFile(bytes(self.path))
        try:
            stream.seek(self.start + skip)
            yield stream
        finally:
            # Those threads may still be reading, so the file closes with its last user.
            self._reading = None

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def lines(self) -> Iterator[bytes]:
        """Each with its end, be that LF, CRLF or CR."""
        with self.path.open(encoding="latin-1", newline="") as file:
            file.seek(self.start)
            for line in file:
                yield line.encode("latin-1")

    def report_progress(self) -> None:
        if self._reading is not None and not self._reading.closed:
            share = self._reading.tell() / max(1, self.path.stat().st_size)
            self._progress(self._share_before + share * (1 - self._share_before))

    def transcode(self, encoding: str) -> None:
        """From here on, the bytes are UTF-8."""
        with self.open() as stream:
            texts = codecs.iterdecode(iter(partial(stream.read, BLOCK), b""), encoding)
            try:
                self.rewrite(text.encode() for text in texts)
            except UnicodeError as error:
                raise UserError(f"{self.name} is not in {encoding}: {error}. Check --encoding.") from None

    def rewrite(self, pieces: Iterable[bytes]) -> None:
        """From here on, these are the content. They may be made from the old one."""
        folder = tempfile.TemporaryDirectory(prefix="oddsmith-")
        path = Path(self._stack.enter_context(folder), "copy")
        with path.open("wb") as copy:
            copy.writelines(pieces)
        if self._copy:
            self._copy.cleanup()
        self.path, self._copy = path, folder
        self._skip_mark()

    def _skip_mark(self) -> None:
        with self.path.open("rb") as file:
            self.start = len(codecs.BOM_UTF8) if file.read(3) == codecs.BOM_UTF8 else 0

    def _reported(self, content: "_Decompressed", raw: IO[bytes]) -> Iterator[bytes]:
        size = self.path.stat().st_size if self.path.is_file() and raw.seekable() else 0
        while block := content.read(BLOCK):
            yield block
            if size:
                self._progress(self._share_before * raw.tell() / size)


class _Decompressed:
    """Reads gzip, bzip2, xz and zstd alike, and any other file as it is."""

    def __init__(self, raw: IO[bytes], name: str) -> None:
        self._stream, self._name = xopen(raw, "rb", threads=0), name
        self.compressed = self._stream is not raw

    def read(self, size: int) -> bytes:
        try:
            return self._stream.read(size)
        except Exception as error:  # Each codec has errors of its own.
            if not self.compressed or getattr(error, "errno", None):
                raise
            raise UserError(
                f"{self._name} is a damaged or cut-off compressed file ({error}). Copy it again."
            ) from None


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """The stream has no name, so that its content and not its suffix says how it is compressed."""
    if path == STANDARD_INPUT:
        yield sys.stdin.buffer
        return
    with path.open("rb", buffering=0) as named, open(named.fileno(), "rb", closefd=False) as nameless:
        yield nameless


def read_start(path: Path, size: int = -1) -> bytes:
    """The first bytes of a small file, or all of them, with no copy on disk."""
    with open_binary(path) as raw:
        return _Decompressed(raw, str(path)).read(size).removeprefix(codecs.BOM_UTF8)


def not_utf8(where: str) -> UserError:
    return UserError(
        f"{where} is not UTF-8 text. Save it as UTF-8, or name its encoding, as in --encoding cp1252 or "
        "--encoding utf-16."
    )
