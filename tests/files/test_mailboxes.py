import base64
import gzip

import pytest

from oddsmith.errors import UserError
from tests.files.reading import read

ENVELOPE = "From a@example.com Mon Jan  1 00:00:00 2024\n"


def message(minute):
    return (
        f"Received: from a by b; Mon, 15 Jan 2024 11:{minute:02}:00 +0100\n"
        f"Date: Tue, 1 Jan 2030 00:00:00 +0000\nSubject: {minute}\n\nCafé\n"
    )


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


def test_a_file_and_mail_do_not_go_together(saved):
    with pytest.raises(UserError, match="either"):
        read(saved("label\n1\n"), spam=saved(message(1), "spam"))
