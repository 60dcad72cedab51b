"""The spamd listener, through SpamAssassin's own client where that can say it."""

import json
import os
import re
import socket
import time
import urllib.request
import zlib
from contextlib import ExitStack, suppress

import pytest

from oddsmith.embedded import EmbeddedKafka
from oddsmith.mail.server import CONNECTIONS
from tests.mail.filters import MailService, letter, needs, with_attachment
from tests.service.clients import until

pytestmark = pytest.mark.kafka


@needs("spamc")
def test_spamc_checks_processes_and_reports_and_the_message_is_published_once(trained):
    spam = letter("spam", "asked often", "X-Spam-Status: No,\n forged\nX-Spam-Flag: NO\n")
    checked = trained.spamc(spam, "-c", "-u", "Ann")
    assert checked.returncode == 1 and float(checked.stdout.removesuffix(b"/5.0\n")) > 5
    assert trained.spamc(letter("ham", "good"), "-c").returncode == 0
    for flags in ([], ["--headers"]):
        marked = trained.spamc(spam, *flags).stdout
        assert marked.endswith(letter("spam", "asked often")) and b"forged" not in marked
        assert b"\nX-Spam-Flag: YES\n" in marked and b"\nX-Spam-Status: Yes, score=" in marked
    assert trained.spamc(spam, "-y").stdout.strip() == b"ODDSMITH_SPAM"
    assert re.search(
        rb'words of the text, typical of spam: "(free|winner|prize|pills|offer|cash)',
        trained.spamc(spam, "-R").stdout,
    )
    assert trained.spamc(letter("ham", "good"), "-r").stdout == b""
    assert trained.spamc(b"", "-K").returncode == 0
    (event,) = trained.published("asked often")
    assert event["mail_recipients"] == ["ann"]


@needs("spamc")
def test_a_delivered_message_that_goes_to_junk_and_back_finds_its_one_event(trained):
    marked = trained.spamc(letter("ham", "moved")).stdout
    delivered = b"Return-Path: <a@b.example>\nReceived: by mx with LMTP\n" + marked.replace(b"\n", b"\r\n")
    for kind in ("spam", "forget", "ham"):
        assert (
            trained.spamc(delivered, "-L", kind, "-u", "ann").stdout == b"Message successfully un/learned\n"
        )
    (event,) = trained.published("moved")
    assert trained.labelled(event["id"]) == [("spam", "ann"), (None, "ann"), ("ham", "ann")]


@needs("spamc")
def test_a_large_message_is_scored_whole_and_one_past_the_limit_passes(trained):
    large = with_attachment("spam", "large", 15 << 20)
    marked = trained.spamc(large).stdout
    assert b"X-Spam-Flag: YES" in marked[:200] and marked.endswith(large)
    assert b"DidSet" in trained.tell(marked, "spam")
    assert len(trained.published("large")) == 1
    huge = large + b"x" * (15 << 20)
    assert trained.spamc(huge).stdout == huge
    assert trained.spamc(huge, "-L", "spam").returncode == os.EX_IOERR
    assert b"unscored: the message is larger than 32 MB" in trained.ask("REPORT", huge)


def test_a_large_message_is_scored_over_http_too(trained):
    large, url = with_attachment("spam", "posted", 15 << 20), f"http://127.0.0.1:{trained.worker.port}/score"
    request = urllib.request.Request(url, large, {"Content-Type": "message/rfc822"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        assert json.load(answer)["probability"] > 0.5


def test_a_report_has_the_form_that_exim_reads_and_nothing_but_ascii(trained):
    answer = trained.ask("REPORT", letter("spam", "pr\u00fcfung =?utf-8?q?a=0D=0AX:_b?="), version="1.2")
    assert re.fullmatch(rb"SPAMD/1.1 0 EX_OK\r\nSpam: True ; [\d.]+ / 5.0\r\n\r\n[ -~\n]+", answer)


@pytest.mark.parametrize(
    "asked",
    [
        b"POST / HTTP/1.1\r\n\r\n",
        b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n",
        b"CHECK SPAMC/1.5\r\nContent-length: 50\r\n\r\nshort",
        b"CHECK SPAMC/1.5\r\n" + b"A: b\r\n" * 50,
        b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\nnot zlib",
        b"TELL SPAMC/1.5\r\nSet: local\r\nMessage-class: other\r\n\r\nx",
    ],
)
def test_a_bad_request_is_refused(trained, asked):
    assert trained.exchange(asked).startswith(b"SPAMD/1.5 76 ")


def test_a_compressed_message_is_scored_unless_it_inflates_past_the_limit(trained):
    assert b"ODDSMITH_SPAM" in trained.ask("SYMBOLS", zlib.compress(letter("spam", "zip")), "Compress: zlib")
    assert b"ODDSMITH_UNSCORED" in trained.ask("SYMBOLS", zlib.compress(bytes(40 << 20), 1), "Compress: zlib")


def test_connections_past_the_limit_are_closed(trained):
    def answers():
        with suppress(OSError):
            return b"PONG" in trained.exchange(b"PING SPAMC/1.5\r\n")

    with ExitStack() as stack:
        for _ in range(CONNECTIONS + 1):
            last = stack.enter_context(socket.create_connection(("127.0.0.1", trained.spamd), timeout=10))
            time.sleep(0.001)
        assert last.recv(1) == b""
        assert trained.worker.status()["ready"]
    until(answers)


def test_a_report_is_learned_once_whenever_it_comes_and_mail_flows_with_no_model(kafka, tmp_path):
    with MailService(kafka.address, tmp_path, wait="10m") as service:
        worker, seen = service.listen().ready(), letter("ham", "seen")
        assert b"unscored (there is no model yet)" in service.ask("PROCESS", seen)
        service.client.read(f"{service.name}.mail", 1, service.logs)
        worker.stop()
        worker = service.listen().ready()
        for message, kind in ((seen, "spam"), (seen, "ham"), (letter("spam", "never seen"), "spam")):
            assert b"DidSet: local" in service.tell(message, kind)
        status = worker.until(lambda status: sum(status["labels"].values()) == 3)
        assert (status["labels"]["joined"], status["labels"]["corrected"]) == (2, 1)
        assert len(service.published("seen")) == len(service.published("never seen")) == 1


def test_a_report_that_is_older_than_the_wait_is_learned(kafka, tmp_path):
    with MailService(kafka.address, tmp_path, wait="2s") as service:
        worker, old = service.listen().ready(), letter("spam", "old")
        service.ask("CHECK", old)
        worker.until(lambda status: status["departures"].get("unlabelled"))
        assert b"DidSet: local" in service.tell(old, "spam")
        worker.until(lambda status: status["labels"].get("joined") == 1)


def test_without_kafka_mail_flows_and_is_published_later_and_a_report_is_not_acknowledged(tmp_path):
    with ExitStack() as stack:
        with EmbeddedKafka(tmp_path / "kafka") as kafka:
            service = stack.enter_context(MailService(kafka.address, tmp_path))
            service.listen().ready()
        assert b"Spam: False" in service.ask("CHECK", letter("spam", "meanwhile"))
        assert service.tell(letter("spam", "reported"), "spam").startswith(b"SPAMD/1.5 75 ")
        until(lambda: b"unscored (Kafka is away)" in service.ask("HEADERS", letter("spam", "meanwhile")))
        with EmbeddedKafka(tmp_path / "kafka", int(kafka.address.rpartition(":")[2])):
            assert len(service.published("meanwhile")) == 1
