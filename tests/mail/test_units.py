"""The parts of the mail listeners that need no broker."""

import asyncio
import base64
import socket
from ipaddress import ip_network
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.errors import UserError
from oddsmith.files.fields import warn_of_absent
from oddsmith.listening import listen_for_mail
from oddsmith.mail import intake, milter, spamd
from oddsmith.mail.events import id_of
from oddsmith.mail.server import may_call
from oddsmith.mail.verdict import REQUIRED, SpamVerdict
from oddsmith.setting_types import Address
from oddsmith.settings import Settings
from tests.mail.filters import letter

MAIL = letter("ham", "lunch") + b"From here on\n"


@pytest.mark.parametrize(
    "delivered",
    [
        b"From a@b.example Thu Jan  1 10:00:00 2026\nReceived: by mx\nStatus: RO\n" + MAIL + b"\n",
        MAIL.replace(b"\n", b"\r\n"),
        MAIL.replace(b"\nFrom here", b"\n>From here"),
        MAIL.replace(b"Subject: ", b"Subject: [SPAM]\n "),
        MAIL.partition(b"\n\n")[0]
        + b"\nContent-Transfer-Encoding: base64\n\n"
        + base64.encodebytes(MAIL.partition(b"\n\n")[2]),
    ],
)
def test_delivery_leaves_a_messages_id_as_it_is(delivered):
    assert id_of(delivered) == id_of(MAIL)


def test_a_copied_message_id_does_not_give_the_same_id():
    assert id_of(MAIL + b"pills") != id_of(MAIL)


@given(
    st.floats(1e-12, 1 - 1e-12), st.floats(0.01, 0.99), st.sampled_from([{}, {"flag": True}, {"flag": False}])
)
def test_the_points_agree_with_the_verdict(probability, threshold, flag):
    verdict = SpamVerdict.of({"probability": probability, "model": 1} | flag, threshold)
    assert (verdict.points >= REQUIRED) == verdict.is_spam == flag.get("flag", probability > threshold)


@given(
    st.lists(st.sampled_from([b"From a\n", b"A: b", b"x-SPAM-flag: YES", b" more", b"\n", b"\r\n"])).map(
        b"".join
    )
)
def test_the_only_verdict_in_a_marked_messages_headers_is_ours(raw):
    head = spamd.marked(raw, SpamVerdict(unscored="why"), head_only=True).lower()
    assert b"\nx-spam-flag" not in head and b"(why)\n " not in head.replace(b"\r", b"")


def test_only_loopback_and_the_named_networks_may_call():
    networks = (ip_network("10.1.0.0/16"),)
    assert all(may_call(host, networks) for host in ("127.0.0.1", "::1", "10.1.2.3", "::ffff:10.1.2.3"))
    assert not any(may_call(host, networks) for host in ("10.2.0.1", "2001:db8::1"))
    with pytest.raises(UserError, match="--mail-networks"):
        listen_for_mail(Address("0.0.0.0", 0), "--spamd", Settings())


def test_messages_that_arrive_together_share_a_limit(monkeypatch):
    monkeypatch.setattr(intake, "TOTAL_BYTES", 10)
    shared = intake.Intake()
    with shared.message() as first, shared.message() as second:
        for each in (first, second):
            each.add(bytes(6))
        assert (first.refusal, second.content) == (None, b"") and second.refusal
    assert shared.held == 0


@pytest.mark.parametrize(
    ("protocol", "sent"),
    [(spamd, b"CHECK SPAMC/1.5\r\n\r\nslow"), (milter, b"\0\0\0\5La\0b\0")],
    ids=["spamd", "milter"],
)
def test_a_message_that_never_ends_is_given_up(monkeypatch, protocol, sent):
    async def converse(connection):
        reader, writer = await asyncio.open_connection(sock=connection)
        with intake.Intake().message() as message, pytest.raises(TimeoutError):
            await protocol.converse(SimpleNamespace(), message, reader, writer)
        writer.close()

    monkeypatch.setattr(protocol, "MESSAGE_SECONDS", 0.05)
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.sendall(sent)
        asyncio.run(asyncio.wait_for(converse(ours), 10))


def test_a_field_of_mail_is_not_said_to_be_absent_from_rows_that_carry_messages(caplog):
    warn_of_absent("rows", Settings(ignore=("mail.to", "other")), ["id", "mail_base64"])
    assert "'other'" in caplog.text and "mail.to" not in caplog.text
