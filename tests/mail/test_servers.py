"""The settings in deploy/mail, with the real programs."""

import base64
import os
import smtplib
import subprocess
from types import SimpleNamespace

import pytest

from bench.quality.rspamd import rspamd
from oddsmith.embedded.node import free_ports
from tests.mail.filters import letter, needs, with_attachment
from tests.mail.servers import DEPLOY, MailServer, deployed
from tests.service.clients import until

pytestmark = pytest.mark.kafka
with_servers = needs("postfix", "dovecot", "sievec", "spamc")


@pytest.fixture(scope="module")
def server(trained):
    if os.geteuid():
        pytest.skip("Postfix starts only as root")
    if not subprocess.check_output(["dovecot", "--version"]).startswith(b"2.3."):
        pytest.skip("the settings are for Dovecot 2.3")
    with MailServer() as server:
        yield server.start(trained)
        assert "Error" not in server.logs() and "milter" not in server.logs()


@with_servers
def test_mail_is_delivered_with_its_verdict_in_place_of_a_forged_one(trained, server):
    ann = server.login()
    server.send(letter("ham", "wanted", "X-Spam-Flag: YES\nx-spam-flag: YES\nX-Spam-Status: Yes\n"))
    folder, _, text = server.delivered(ann, "wanted")
    assert folder == "INBOX" and b"X-Spam-Status: No, score=" in text and b"YES" not in text
    (event,) = trained.published("wanted")
    assert event["mail_recipients"] == ["ann@home.test"]
    assert b"Received: from out.mail.example (unknown [127.0.0.1])" in base64.b64decode(event["mail_base64"])

    # A name that the milter library cannot decode must not be a way past the filter.
    server.send(with_attachment("spam", "bulky", 15 << 20), helo="xn--0.example")
    assert server.delivered(ann, "bulky")[0] == "Junk"


@with_servers
def test_a_move_to_junk_and_back_labels_the_one_event_and_a_deletion_labels_nothing(trained, server):
    bob = server.login("bob@home.test")
    bob.create("Trash")
    server.send(letter("ham", "there and back"), "bob@home.test")
    for folder in ("Junk", "INBOX"):
        server.move(bob, "there and back", folder)
    (event,) = trained.published("there and back")
    assert trained.labelled(event["id"]) == [("spam", "bob@home.test"), ("ham", "bob@home.test")]
    server.send(letter("spam", "deleted"), "bob@home.test")
    server.move(bob, "deleted", "Trash")
    assert trained.labelled(trained.published("deleted")[0]["id"]) == []


@with_servers
def test_a_newsletter_that_one_reader_moves_to_junk_goes_there_for_that_reader_alone(trained, server):
    users = {name: server.login(name) for name in ("ann@home.test", "bob@home.test")}

    def issue(number):
        text = letter("news", f"Garden news {number}") + b"meeting agenda\n"
        return b"From: news@garden.example\n" + text.partition(b"\n")[2]

    def folders(number):
        for name in users:
            server.send(issue(number), name)
        return [server.delivered(user, f"Garden news {number}")[0] for user in users.values()]

    assert folders(0) == ["INBOX", "INBOX"]
    server.move(users["ann@home.test"], "Garden news 0", "Junk")
    until(lambda: b"Spam: True" in trained.ask("CHECK", issue(0), "User: ann@home.test"))
    assert [folders(number) for number in (1, 2, 3)] == [["Junk", "INBOX"]] * 3


@with_servers
def test_mail_is_rejected_above_a_set_threshold_and_flows_while_the_service_is_stopped(trained, server):
    (port,) = free_ports(1)
    worker = trained.start(milter=f"127.0.0.1:{port}", reject_above=0.9).ready()
    with MailServer() as strict:
        strict.start(SimpleNamespace(spamd=trained.spamd, milter=port))
        with pytest.raises(smtplib.SMTPDataError, match="rejected as spam"):
            strict.send(letter("spam", "blatant"))
        strict.send(letter("ham", "welcome"))
        worker.stop()
        strict.send(letter("spam", "unfiltered"))
        assert [strict.delivered(strict.login(), name)[0] for name in ("welcome", "unfiltered")] == [
            "INBOX"
        ] * 2
    # Another process published it.
    assert b"DidSet" in trained.tell(letter("spam", "blatant"), "spam")
    assert len(trained.published("blatant")) == 1


@needs("rspamd")
def test_the_rspamd_rule_adds_the_verdict_to_the_score(trained, tmp_path):
    rule = tmp_path / "rule.lua"
    rule.write_text(deployed(DEPLOY / "rspamd/oddsmith.lua", trained))
    with rspamd(f'lua = "{rule}";') as post:
        spam, ham = (post("/checkv2", letter(kind, f"rspamd {kind}"))["symbols"] for kind in ("spam", "ham"))
    assert spam["ODDSMITH_SPAM"]["score"] > 0 > ham["ODDSMITH_HAM"]["score"]
