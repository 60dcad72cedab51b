import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from oddsmith.embedded.jars import Jar, fetch
from oddsmith.errors import UserError

CONTENT = b"not really a jar" * 10_000
JAR = Jar("org.example", "thing", "1.0", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def mirror(tmp_path):
    file = tmp_path / "mirror" / JAR.location
    file.parent.mkdir(parents=True)
    file.write_bytes(CONTENT)
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "mirror")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/", file=file, requests=requests)
        server.shutdown()


def test_a_jar_is_downloaded_once_however_many_ask(mirror, tmp_path, capsys):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: fetch([JAR], mirror.url, tmp_path / "cache"), range(8)))
    assert {paths[0].read_bytes() for paths in found} == {CONTENT}
    assert len(mirror.requests) == 1
    assert "Downloading Apache Kafka" in capsys.readouterr().err


def test_a_jar_cut_off_in_the_cache_is_downloaded_again(mirror, tmp_path):
    (path,) = fetch([JAR], mirror.url, tmp_path / "cache")
    path.write_bytes(CONTENT[:-1])
    fetch([JAR], mirror.url, tmp_path / "cache")
    assert path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    "served", [CONTENT[:-1], CONTENT * 2, CONTENT.upper()], ids=["short", "long", "other"]
)
def test_a_jar_that_is_not_the_pinned_one_is_refused_and_not_kept(mirror, tmp_path, served):
    mirror.file.write_bytes(served)
    with pytest.raises(UserError, match=r"thing-1\.0\.jar .* does not match its pinned SHA-256"):
        fetch([JAR], mirror.url, tmp_path / "cache")
    assert not list((tmp_path / "cache").glob("thing*"))


def test_a_mirror_without_the_jar_is_named_with_the_way_out(mirror, tmp_path):
    mirror.file.unlink()
    with pytest.raises(UserError, match=r"from 127\.0\.0\.1: .*404.*--maven-mirror"):
        fetch([JAR], mirror.url, tmp_path / "cache")


def test_a_mirror_with_a_password_is_refused_without_telling_it(tmp_path):
    with pytest.raises(UserError, match="--maven-mirror cannot log in") as refused:
        fetch([JAR], "http://ann:s3cret@127.0.0.1/", tmp_path / "cache")
    assert "s3cret" not in str(refused.value)
