"""Jars pinned by SHA-256, kept in the user's cache."""

import hashlib
import http.client
import urllib.request
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs
from filelock import FileLock
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from oddsmith.errors import UserError
from oddsmith.writing import write_whole

BROKER_LOCK = Path(__file__).with_name("broker.lock")


@dataclass(frozen=True)
class Jar:
    group: str
    artifact: str
    version: str
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return f"{self.artifact}-{self.version}.jar"

    @property
    def location(self) -> str:
        """Its path in a Maven repository."""
        return f"{self.group.replace('.', '/')}/{self.artifact}/{self.version}/{self.name}"

    def is_at(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


def read_lock(lock: Path) -> list[Jar]:
    """Each line is `group:artifact:version size sha256`."""
    jars = []
    for line in lock.read_text().splitlines():
        if not line.startswith("#"):
            coordinates, size, sha256 = line.split()
            group, artifact, version = coordinates.split(":")
            jars.append(Jar(group, artifact, version, int(size), sha256))
    return jars


def cache_folder() -> Path:
    return platformdirs.user_cache_path("oddsmith") / "kafka"


def fetch(jars: Sequence[Jar], mirror: str | None = None, folder: Path | None = None) -> list[Path]:
    """The path of each jar, checked now, and downloaded first if it is missing or damaged."""
    folder = folder or cache_folder()
    if not all(jar.is_at(folder / jar.name) for jar in jars):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "download.lock"):
                # Whoever held the lock may have done the work.
                if missing := [jar for jar in jars if not jar.is_at(folder / jar.name)]:
                    _download_all(missing, mirror or _maven_central(), folder)
        except OSError as error:
            raise UserError(
                f"Cannot keep Kafka's jars in {folder}: {error.strerror}. "
                "Make room or give permission there, or point XDG_CACHE_HOME at another folder."
            ) from error
    return [folder / jar.name for jar in jars]


def _maven_central() -> str:
    from jgo.constants import MAVEN_CENTRAL_URL

    return MAVEN_CENTRAL_URL


def _download_all(jars: Sequence[Jar], repository: str, folder: Path) -> None:
    if "@" in repository:
        # urllib would take the login for the host and port, and quote it in its error.
        raise UserError("--maven-mirror cannot log in. Name a repository that needs no user or password.")
    console = Console(stderr=True)
    total = sum(jar.size for jar in jars)
    console.print(f"Downloading Apache Kafka, once: {len(jars)} jars, {total / 1e6:.0f} MB.", highlight=False)
    pool = ThreadPoolExecutor(6)
    try:
        with Progress(BarColumn(), DownloadColumn(), TimeRemainingColumn(), console=console) as progress:
            advance = partial(progress.advance, progress.add_task("", total=total))
            list(pool.map(lambda jar: _download(jar, repository, folder, advance), jars))
    finally:
        pool.shutdown(cancel_futures=True)


def _download(jar: Jar, repository: str, folder: Path, advance: Callable[[int], None]) -> None:
    way_out = "Try again, or name another Maven repository with --maven-mirror URL."
    source = urlsplit(repository).hostname or repository
    content = bytearray()
    try:
        with urllib.request.urlopen(f"{repository.rstrip('/')}/{jar.location}", timeout=60) as response:
            while len(content) <= jar.size and (chunk := response.read(1 << 16)):
                content += chunk
                advance(len(chunk))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(f"Cannot download {jar.name} from {source}: {error}. {way_out}") from error
    if hashlib.sha256(content).hexdigest() != jar.sha256:
        raise UserError(
            f"{jar.name} from {source} does not match its pinned SHA-256, and was not kept. {way_out}"
        )
    write_whole(folder / jar.name, [content])
