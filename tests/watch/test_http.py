import base64
import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from oddsmith.cli import group
from oddsmith.errors import UserError
from oddsmith.service.http.scores import BODY_BYTES, MOST_EVENTS
from tests.demos import answer, call, samples
from tests.service.clients import until
from tests.service.workers import Service, clicks, serving_from, trained_on

TOKEN = "sésame:0pen"


@pytest.fixture(scope="module")
def service(kafka, tmp_path_factory):
    """It has a model that stays, and counts that have settled."""
    with Service(kafka.address, tmp_path_factory.mktemp("http"), partitions=1, shards=1) as service:
        service.worker = service.start(**{"pass": "tenant"})
        service.send(*clicks(0, 3000))
        service.worker.until(lambda status: trained_on(3000)(status) and serving_from(2700)(status))
        service.worker.until(lambda status: not status["stale"])
        service.pin(service.worker)
        service.url = f"http://127.0.0.1:{service.worker.port}"
        yield service


@pytest.fixture
def score(service):
    return lambda body, **headers: call(f"{service.url}/score", body, **headers)


def assert_alike(ours, theirs):
    """The counts decay between two calls, and so the figures move a little."""
    near = {
        name: pytest.approx(each, 0.01, 0.002) for name, each in theirs.items() if isinstance(each, float)
    }
    assert ours == theirs | near


@pytest.mark.kafka
class TestScore:
    def test_it_gives_the_streams_score_however_an_event_is_spelled(self, service, score):
        events = [b'{"id": "h%d", "site": "s%d", "slot": {"w": 3e2}}' % (n, n) for n in range(10)]
        events += [b'{"id": 12345678901234567890123, "site": ["s1", "s9"], "tenant": "\\u00e9"}']
        listed = score(b" [" + b",\n".join(events) + b"]").json
        assert [score(event).json["probability"] for event in events] == pytest.approx(
            [record["probability"] for record in listed], rel=1e-3
        )
        service.send(events)
        streamed = service.scores(3011)[3000:3011]
        assert listed[9]["probability"] > 3 * listed[0]["probability"]
        for ours, theirs in zip(listed, streamed, strict=True):
            assert_alike(ours, theirs)

    def test_it_learns_nothing(self, service, score):
        before = service.worker.until(lambda status: status["lag"]["scorer"] == 0)
        event = {"id": 1, "site": "only-by-http", "label": 1}
        assert score([event] * 500).json[0]["probability"] == pytest.approx(
            score(event).json["probability"], rel=1e-3
        )
        assert service.json("counts", "site=only-by-http")["seen"] == 0
        assert service.worker.status()["examples"] == before["examples"]

    def test_a_bad_event_in_a_list_gets_an_error_in_its_place(self, score):
        found = score([{"id": "a"}, 4, {"id": "b", "label": "maybe"}, None, {}]).json
        assert [each.get("reason") or each["id"] for each in found] == [
            *("a", "bad_json", "b", "bad_json", "http:4")
        ]
        assert score([]).json == []

    @pytest.mark.parametrize(
        "body",
        [b"", b'{"a": ', b"4", b'[{"a": 1},', b'{"a": "\xff"}', b"[" * 100_000, b'{"a":' * 100 + b"1"],
        ids=range(7),
    )
    def test_an_unreadable_body_gets_400_and_the_cause(self, score, body):
        reply = score(body)
        assert reply.status == 400
        assert reply.json["reason"] in ("bad_json", "too_deep")

    def test_a_raw_message_scores_as_the_event_that_holds_it(self, score):
        mail = b"Subject: cheap \xa3\r\n\r\nBuy now"
        wrapped = score({"mail_base64": base64.b64encode(mail).decode()}).json
        assert_alike(score(mail, Content_Type="message/rfc822").json, wrapped)

    def test_bodies_and_lists_have_limits(self, service, score):
        assert score([{}] * (MOST_EVENTS + 1)).status == 413
        assert score(gzip.compress(b" " * (BODY_BYTES + 1)), Content_Encoding="gzip").status == 413
        assert score(b"not gzip", Content_Encoding="gzip").status == 400
        with announce(service, BODY_BYTES + 1) as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 413")
        counted = samples(call(f"{service.url}/metrics").text)
        assert counted["oddsmith_http_score_requests_total", "413"] == 3

    def test_callers_that_never_finish_large_bodies_hold_up_nothing_else(self, service, score):
        large = [{"site": "s1"}] * 2000
        with ExitStack() as stack:
            for _ in range(64):
                stack.enter_context(announce(service, 1 << 20))
            until(lambda: score(large).status == 429)
            assert score({"site": "s1"}).status == 200
        until(lambda: score(large).status == 200)

    def test_the_largest_lists_are_scored_in_order_while_the_stream_goes_on(self, service, score):
        events = [{"id": n, "site": f"s{n % 10}", "text": f"w{n} " * 20} for n in range(MOST_EVENTS)]
        before = service.worker.status()["events_scored"]
        with ThreadPoolExecutor(4) as callers:
            replies = callers.map(score, [json.dumps(events).encode()] * 4)
            service.send(clicks(5000, 100)[0])
            service.worker.until(lambda status: status["events_scored"] >= before + 100)
        assert all([each["id"] for each in reply.json] == list(range(MOST_EVENTS)) for reply in replies)

    def test_no_other_method_is_served_and_no_mistake_was_logged_as_ours(self, service):
        assert call(f"{service.url}/score").status == 405
        assert call(f"{service.url}/status", b"", "POST").status == 405
        assert "Traceback" not in service.logs()


def announce(service, size):
    """A connection that has promised a body, and sends none."""
    connection = socket.create_connection(("127.0.0.1", service.worker.port), timeout=60)
    connection.sendall(b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % size)
    return connection


@pytest.mark.kafka
def test_with_no_token_a_request_under_another_name_is_refused(service):
    assert call(f"{service.url}/status", Host="rebound.example").status == 403
    assert call(f"{service.url}/status", Host="localhost:8080").status == 200
    assert call(f"{service.url}/status", Host="[::1]:8080").status == 200
    assert call(f"{service.url}/metrics", Host="rebound.example").status == 200


@pytest.mark.kafka
def test_a_token_guards_everything_but_health_and_metrics(service):
    worker = service.start(role="trainer", http_token=TOKEN, log_level="debug", **{"pass": "tenant"})
    url, secret = f"http://127.0.0.1:{worker.port}", TOKEN.encode()
    until(lambda: answer(f"{url}/readyz"), 600, service.logs)
    assert [call(f"{url}{path}").status for path in ("/healthz", "/metrics")] == [200, 200]
    for path, body, allowed in (("/", None, 200), ("/status", None, 200), ("/score", {}, 404)):
        for wrong in (b"", b"Bearer", b"Bearer " + secret[:-1], b"Bearer \xff", b"Basic !", secret):
            assert call(f"{url}{path}", body, Authorization=wrong).status == 401
        for right in (b"Bearer " + secret, b"Basic " + base64.b64encode(b"anyone:" + secret)):
            reply = call(f"{url}{path}", body, Authorization=right, Host="oddsmith.example")
            assert (reply.status, "0pen" in reply.text) == (allowed, False)
    assert call(url).headers["WWW-Authenticate"].startswith("Basic")
    assert call(url, Authorization=b"Bearer " + secret + b"\x00").status == 400
    assert "0pen" not in service.logs()


@pytest.mark.kafka
def test_a_process_with_one_role_shows_only_its_own_part(service):
    worker = service.start(role="joiner", **{"pass": "tenant"}).ready()
    page, metrics = worker.get("/"), samples(worker.get("/metrics"))
    assert ("Labels joined" in page, "Events a second" in page) == (True, False)
    assert [key for key in metrics if key[0] == "oddsmith_lag_records"] == [
        ("oddsmith_lag_records", "joiner")
    ]
    assert ("oddsmith_sketch_fill_ratio",) not in metrics


class Bound(Exception):
    pass


@pytest.mark.parametrize("command", ["run", "demo"])
@pytest.mark.parametrize(
    ("flags", "outcome"),
    [
        (["--http=0.0.0.0:6066"], UserError),
        (["--http=[::]:6066"], UserError),
        (["--http=127.0.0.1.example:6066"], UserError),
        (["--http=0.0.0.0:6066", "--http-token=secret"], Bound),
        (["--http=localhost:6066"], Bound),
        (["--http=[::1]:6066"], Bound),
    ],
)
def test_listening_beyond_loopback_needs_a_token(monkeypatch, command, flags, outcome):
    def never_bind(*_, **__):
        raise Bound

    monkeypatch.setattr(socket, "create_server", never_bind)
    error = CliRunner().invoke(group, [command, *flags]).exception
    assert isinstance(error, outcome)
    assert outcome is Bound or "ODDSMITH_HTTP_TOKEN" in str(error)
