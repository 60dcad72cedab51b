import base64
import gzip
import json
import lzma
import plistlib
import re

import pytest

from oddsmith.errors import UserError
from oddsmith.files import open_rows
from oddsmith.settings import Settings
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.ragged import Ragged
from tests.files.reading import read

ENVELOPE = "From a@example.com Mon Jan  1 00:00:00 2024\n"


def message(minute):
    return (
        f"Received: from a by b; Mon, 15 Jan 2024 11:{minute:02}:00 +0100\n"
        f"Date: Tue, 1 Jan 2030 00:00:00 +0000\nMessage-ID: <{minute}@a>\nSubject: {minute}\n\nCafé\n"
    )


def mbox(*messages):
    return "".join(f"{ENVELOPE}{each}\n" for each in messages)


def subjects(rows):
    return [
        (re.search(r"Subject: (\d+)", text)[1], row.label)
        for text, row in zip(texts(rows), rows, strict=True)
    ]


def texts(rows):
    return [base64.b64decode(row.event["mail_base64"]).decode() for row in rows]


@pytest.mark.parametrize("kind", ["mbox", "gzipped mbox", "maildir", "folder"])
def test_spam_and_ham_merge_in_order_of_arrival(saved, tmp_path, kind):
    for label, minutes in (("spam", (3, 1)), ("ham", (2, 4))):
        if "mbox" in kind:
            box = "\n".join(ENVELOPE + message(minute) for minute in minutes).encode()
            saved(box if kind == "mbox" else gzip.compress(box), label)
            continue
        for minute, folder in zip(minutes, ("cur", "new") if kind == "maildir" else ("", "old"), strict=True):
            saved(message(minute), f"{label}/{folder}/{minute}")
        saved(message(9), f"{label}/tmp/9" if kind == "maildir" else f"{label}/.hidden")
    rows = read(spam=tmp_path / "spam", ham=tmp_path / "ham")
    assert texts(rows) == [message(minute) for minute in (1, 2, 3, 4)]
    assert [(row.time - 1705312800, row.label) for row in rows] == [
        (60, "1"),
        (120, "0"),
        (180, "1"),
        (240, "0"),
    ]
    assert len({row.id for row in rows}) == 4


def test_mail_with_no_dates_is_dealt_out_in_turn(saved, tmp_path):
    for name in ("spam/1", "spam/2", "ham/1", "ham/2"):
        saved("Subject: hello\n\nbody\n", name)
    assert [row.label for row in read(spam=tmp_path / "spam", ham=tmp_path / "ham")] == ["1", "0", "1", "0"]


def test_a_message_with_an_impossible_date_is_still_read(saved):
    text = "Date: Mon, 15 Jan 2024 10:00:00 +99999999999999999999999\nSubject: x\n\nbody\n"
    (row,) = read(spam=saved(text))
    assert texts([row]) == [text]
    assert 0 < row.time < 2e9


def test_what_is_not_mail_is_left_out_with_a_warning(saved, tmp_path, caplog):
    saved(b"\x89PNG", "spam/picture")
    with pytest.raises(UserError, match="holds no mail"):
        read(spam=tmp_path / "spam")
    saved(message(1), "spam/1")
    assert texts(read(spam=tmp_path / "spam")) == [message(1)]
    assert "picture is not mail" in caplog.text


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("opening", ["", "\ufeff", "\n"])
def test_an_mbox_is_split_only_at_envelopes(saved, tmp_path, opening, line_end):
    first = message(1) + "\nFrom the desk of Ann\nTel: 555\n\nFrom 10:00 on, in 2024\nwe are open\n"
    saved((opening + mbox(first, message(2) + ">From here\n")).replace("\n", line_end), "Mail/Junk")
    saved("// <!-- <mdb:mork:z", "Mail/Junk.msf")
    wanted = [each.replace("\n", line_end) for each in (first, message(2) + "From here\n")]
    assert texts(read(spam=tmp_path / "Mail")) == texts(read(spam=tmp_path / "Mail/Junk")) == wanted


def test_a_content_length_keeps_a_quoted_mbox_in_its_message(saved):
    body = "See:\n\n" + mbox(message(5))
    outer = f"Subject: 1\nContent-Length: {len(body.encode())}\n\n{body}"
    assert sorted(
        subjects(read(spam=saved(mbox(outer, "Content-Length: 99\n" + message(2), message(3)))))
    ) == [(subject, "1") for subject in "123"]


def test_a_pasted_patch_stays_in_its_message(saved):
    patch = f"From {'3f' * 20} Mon Sep 17 00:00:00 2001\n{message(5)}"
    assert subjects(read(spam=saved(mbox(f"{message(1)}\n{patch}", message(2))))) == [("1", "1"), ("2", "1")]


def test_envelopes_that_only_date_the_export_do_not_order_the_mail(saved):
    def sent(*days):
        return mbox(*(f"Date: {day} Mar 2020 10:00:00 +0000\nSubject: {day}\n\nx\n" for day in days))

    rows = read(spam=saved(sent(1, 4), "spam"), ham=saved(sent(2, 3).replace(":00 2024", ":09 2024"), "ham"))
    assert [subject for subject, _ in subjects(rows)] == list("1234")


def test_deleted_mail_is_left_out(saved, tmp_path):
    marks = [
        "X-Mozilla-Status: 0009",
        "X-Mozilla-Status2: 00200000",
        "X-Status: AD",
        "X-Mozilla-Status: 0001",
        "X-Evolution: 0000000a-0012; flags=a-b",
    ]
    saved(message(9), "ham/mh/,9")
    saved(mbox(*(f"{mark}\n{message(n)}" for n, mark in enumerate(marks))), "ham/Inbox")
    saved(mbox(message(4)), "ham/Junk")
    saved(message(5), "ham/maildir/cur/5:2,ST")
    saved(lzma.compress(message(6).encode()), "ham/maildir/cur/6:2,S")
    for n, flags in ((7, 3), (8, 1)):
        content = message(n).encode()
        saved(b"%d   \n%b%b" % (len(content), content, plistlib.dumps({"flags": flags})), f"ham/{n}.emlx")
    rows = read(ham=tmp_path / "ham")
    assert subjects(rows) == [("3", "0"), ("6", "0"), ("8", "0")]
    assert texts(rows)[1:] == [message(6), message(8)]


def test_a_message_in_both_is_spam_once(saved):
    forged = message(1).replace("Café", "Tea")
    ham = saved(mbox("Status: RO\n" + message(1), message(2), forged).replace("\n", "\r\n"), "all")
    assert subjects(read(ham=ham, spam=saved(message(1), "spam"))) == [("1", "1"), ("1", "0"), ("2", "0")]


@pytest.mark.parametrize("given_as", ["path", "ham", "spam"])
def test_a_gmail_export_is_split_by_its_labels(saved, given_as):
    labels = ["Inbox,Opened", "Spam,Unread", "Trash", "Sent", "=?UTF-8?Q?Ge=C3=B6ffnet,Spam?=", "Not Spam"]
    path = saved(mbox(*(f"X-Gmail-Labels: {each}\n{message(n)}" for n, each in enumerate(labels))))
    assert subjects(read(**{given_as: path})) == [("0", "0"), ("1", "1"), ("4", "1"), ("5", "0")]


def multipart(*parts):
    body = "".join(f"--b\nContent-Type: {kind}\n\n{content}\n" for kind, content in parts)
    return f"Subject: 0\nContent-Type: multipart/mixed; boundary=b\n\n{body}--b--\n"


@pytest.mark.parametrize("as_json", [False, True])
def test_a_large_message_fits_a_record_and_keeps_its_features(saved, as_json):
    whole = multipart(("text/plain", "cheap pills"), ("image/png", ("A" * 76 + "\n") * 20_000))
    event = json.dumps({"id": "m", "mail": whole, "label": 1})
    paths = {"files": saved(event)} if as_json else {"files": None, "spam": saved(whole)}
    with open_rows(settings=Settings(), **paths) as source:
        (rows,) = source
    reader = Reader(Settings().schema())
    found, wanted = (reader.events(each)[0] for each in (rows.events, Ragged.from_bytes([event.encode()])))
    assert source.largest[0] < 1000
    assert sorted(found.features.values) == sorted(wanted.features.values)


def test_a_report_is_unwrapped_and_a_message_past_the_limits_is_named(saved, tmp_path, caplog):
    saved(multipart(("text/plain", "Spam!"), ("message/rfc822; x-spam-type=original", message(1))), "s/1")
    saved(multipart(*[("text/plain", "x" * 800)] * 1100), "s/2")
    assert subjects(read(spam=tmp_path / "s")) == [("1", "1")]
    assert "s/2 is left out" in caplog.text


def test_a_file_and_mail_do_not_go_together(saved):
    with pytest.raises(UserError, match="either"):
        read(saved("label\n1\n"), spam=saved(message(1), "spam"))
