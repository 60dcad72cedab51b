"""Finding, decoding and abridging a message's parts."""

import base64
import email
import email.policy
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.mail import hostile
from oddsmith_core.features.mail import limits
from oddsmith_core.features.mail.mime import abridged, parse
from oddsmith_core.features.mail.parts import Outline
from tests.core.records import keys
from tests.core.test_mail import HEAD, RAW, found

HELLO = "Привет"
IN_1251 = HELLO.encode("cp1251")
BASE64 = b"Content-Transfer-Encoding: base64\n\n"


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        (BASE64 + b"Y2hlYXAgcGlsbHMh\n\n-- \nThe list's footer", "cheap pills!"),
        (BASE64 + b"Y2hlYXA=\nIHBp!bGxz\n", "cheap pills"),
        (b"Content-Transfer-Encoding: quoted-printable\n\npi= \r\nlls=21", "pills!"),
        (b"Subject: a\n\n" + "本日限定".encode("iso-2022-jp"), "本日限定"),
        (b"Content-Type: text/html\n\n<meta charset='windows-1251'>" + IN_1251, HELLO),
        (b'Content-Type: text/plain; a="; charset=koi8-r"; charset=cp1251\n\n' + IN_1251, HELLO),
        (b"Content-Type: multipart/mixed; boundary*0=a; boundary*1=b\n\n--ab\n\npills\n--ab--", "pills"),
        (b"From: a@b.example\rSubject: lunch\r\rat noon", "at noon"),
        ((hostile.nested(300) + "\npills").encode(), "pills"),
    ],
)
def test_a_body_is_decoded_as_a_mail_program_would(raw, text):
    message = parse(raw)
    assert "".join(message.plain + message.html).rpartition(">")[2] == text


@pytest.mark.parametrize(
    ("raw", "subject"),
    [
        (b"Subject: " + IN_1251 + b"\nContent-Type: text/plain; charset=windows-1251\n\na", HELLO),
        (b"Subject: [a]=?utf-8?B?" + base64.b64encode(HELLO.encode()) + b"?=\n\na", f"[a]{HELLO}"),
        (b"Subject: =?iso-8859-1?Q?Sch\xf6ne_Gr\xfc\xdfe?=\n\na", "Schöne Grüße"),
        (b"Subject: " + "本日".encode("iso-2022-jp") + b"\n\na", "本日"),
        (b"From: a@b.example\rSubject: lunch today\r\rat noon", "lunch today"),
    ],
)
def test_a_subject_is_decoded_as_a_mail_program_would(raw, subject):
    assert parse(raw).headers["Subject"] == [subject]


def _leaf(content):
    part = EmailMessage()
    if isinstance(content, str):
        part.set_content(content)
    else:
        part.set_content(content, "image", "png", filename="a.png")
    return part


def _container(parts):
    whole = EmailMessage()
    whole["Content-Type"] = "multipart/mixed"
    whole.set_payload(parts)
    return whole


TREES = st.recursive(
    (st.text("ab-é \n", max_size=30) | st.binary(max_size=30)).map(_leaf),
    lambda inner: st.lists(inner, min_size=1, max_size=3).map(_container),
    max_leaves=8,
)


@given(TREES, st.sampled_from([email.policy.default, email.policy.SMTP]))
def test_parts_lie_where_the_standard_library_finds_them_and_abridging_changes_no_feature(tree, policy):
    raw = tree.as_bytes(policy=policy)
    outline, theirs = Outline(raw), list(email.message_from_bytes(raw).walk())
    assert [part.type for part in outline.parts] == [part.get_content_type() for part in theirs]
    for ours, part in zip(outline.parts, theirs, strict=True):
        if not part.is_multipart():
            del part["Content-Transfer-Encoding"]
            assert outline.raw[ours.start : ours.end] == part.get_payload(decode=True)
    assert keys(outline.abridged(), reader=RAW) == keys(raw, reader=RAW)


def test_a_large_attachment_does_not_travel():
    message = EmailMessage()
    message.add_attachment(bytes(15 << 20), "application", "pdf", filename="offer.pdf")
    message.add_attachment("Cheap watches", disposition="inline")
    raw = HEAD.encode() + message.as_bytes()
    assert len(abridged(raw)) < 1000
    assert keys(abridged(raw), reader=RAW) == keys(raw, reader=RAW)
    assert "watches" in found(abridged(raw), "body")


def test_a_message_at_every_limit_still_fits_a_record():
    parts = [f"Content-Type: text/{kind}\n\n{'word ' * 200_000}" for kind in ("plain", "html")]
    parts += [f"Content-Type: image/png; name={'n' * 1900}\n\nx"] * 82
    head = "".join(f"A-{number}: {'a' * 900}\n" for number in range(200))
    raw = (head + "Content-Type: multipart/mixed; boundary=b\n\n--b\n" + "\n--b\n".join(parts)).encode()
    assert 0.95 * limits.ABRIDGED_BYTES < len(abridged(raw)) <= limits.ABRIDGED_BYTES
    assert len(base64.b64encode(abridged(raw))) < (1 << 20) - 30_000
    assert keys(abridged(raw), reader=RAW) == keys(raw, reader=RAW)
