"""Headers and parts as a mail program would decode them, which forgives more than the standards do."""

import binascii
import re
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header

import pybase64
from fast_mail_parser import ParseError, parse_email, parse_email_tree

from oddsmith_core.features.mail import limits

BROKEN = "broken-mime"

_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]++(?=\r?\n)")
_PROSE_LINE = re.compile(rb"(?:\A|\n)(?:--|__|[ \t]*+\S++[ \t]++\S)")
_NOT_BASE64 = bytes(code for code in range(256) if not re.match(rb"[A-Za-z0-9+/=]", bytes([code])))
_MOST_BASE64_RUNS = 5000
_JAPANESE = re.compile(rb"\x1b\$[@B]")
_ENCODED_WORD = r"=\?[\w*-]{1,40}\?[BbQq]\?[^?\n]{0,998}+\?="
_RAW_WORD, _WORD = re.compile(_ENCODED_WORD.encode()), re.compile(_ENCODED_WORD)
_WORDS_IN_A_LINE = 50
_MOST_MENDED_WORDS = 200
_RUN_OF_WORDS = re.compile(rb"%b(?:(?:\r?\n)?[ \t]{1,20}+%b){0,9}" % ((_RAW_WORD.pattern,) * 2))
_MOST_RUNS = 20


def transfer_decoded(content: bytes, encoding: bytes, flaws: list[str]) -> bytes:
    encoding = encoding.strip().lower()
    if encoding == b"quoted-printable":
        return binascii.a2b_qp(_PADDED_SOFT_BREAK.sub(b"=", content))
    if encoding != b"base64":
        return content
    with suppress(ValueError):
        return pybase64.b64decode(content.translate(None, b" \t\r\n"), validate=True)
    # A mailing list has appended its footer, or the part was never encoded, or it is encoded line by line.
    flaws.append(BROKEN)
    encoded = _PROSE_LINE.split(content, maxsplit=1)[0].translate(None, _NOT_BASE64)
    runs = encoded.split(b"=", _MOST_BASE64_RUNS)[:_MOST_BASE64_RUNS]
    return (
        b"".join(binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==") for run in runs)
        or content
    )


def text_of(content: bytes, charset: bytes, flaws: list[str]) -> str:
    """Valid UTF-8 is read as that, since a message that has passed through JSON keeps its old label."""
    if not content.isascii():
        with suppress(UnicodeDecodeError):
            return content.decode()
    elif b"\x1b" in content and _JAPANESE.search(content):
        charset = b"iso-2022-jp"
    elif charset in (b"", b"us-ascii", b"utf-8", b"iso-8859-1"):
        return content.decode()
    label = b"".join(charset.split()).replace(b'"', b"")[:40] or b"us-ascii"
    mail = parse_email(b'Content-Type: text/plain; charset="%b"\n\n%b' % (label, content))
    flaws += [warning.kind for warning in mail.warnings]
    return "".join(mail.text_plain)


def headers_in(head: bytes, charset: bytes, flaws: list[str]) -> dict[str, list[str]]:
    """Each header's values, by its name as written. `charset` is the body's, for text that names none."""
    head = _mended(head, charset)
    if words := _encoded_words(head):
        head = _RUN_OF_WORDS.sub(_rejoined, head, _MOST_RUNS)
    try:
        mail = parse_email(head + b"\n", mode="lazy")
    except ParseError:
        flaws.append(BROKEN)
        return {}
    flaws += [each.kind for each in mail.warnings if not each.part_path]
    if not words:
        return mail.headers
    # The library leaves an encoded word as it is if other text touches it.
    return {
        name: [_with_words_decoded(values[0]), *values[1:]] if name.lower() in ("subject", "from") else values
        for name, values in mail.headers.items()
    }


def filename_in(head: bytes, charset: bytes) -> str:
    try:
        return parse_email_tree(_mended(head, charset) + b"\n", mode="metadata").filename
    except ParseError:
        return ""


def _encoded_words(head: bytes) -> int:
    """How many may begin in it. One byte is found far sooner than two, so the count starts at the first."""
    return head.count(b"=?", head.find(b"?", 1) - 1)


def _mended(head: bytes, charset: bytes) -> bytes:
    """In UTF-8, and with no more encoded words in a line than the library can search for quickly."""
    if _encoded_words(head) > _WORDS_IN_A_LINE:
        lines = (
            line.split(b"=?", _WORDS_IN_A_LINE + 1) for line in head.split(b"\n", 4 * limits.HEADERS)[:-1]
        )
        head = b"".join(b"=?".join(pieces[: _WORDS_IN_A_LINE + 1]) + b"\n" for pieces in lines)
    if head.isascii() and b"\x1b" not in head:
        return head
    head = _RAW_WORD.sub(_escaped, head, _MOST_MENDED_WORDS)
    return text_of(head, b"" if b"16" in charset else charset, []).encode()


def _escaped(word: re.Match[bytes]) -> bytes:
    """The library drops a raw byte from an encoded word."""
    return word[0] if word[0].isascii() else b"".join(b"=%02X" % c if c > 127 else b"%c" % c for c in word[0])


def _rejoined(run: re.Match[bytes]) -> bytes:
    """Mail programs forgive missing padding, and a character that is split between two encoded words."""
    try:
        pieces = decode_header(run[0].decode("ascii"))
    except (HeaderParseError, UnicodeDecodeError):
        return run[0]
    return b" ".join(b"=?%b?B?%b?=" % (str(name).encode(), pybase64.b64encode(text)) for text, name in pieces)


def _with_words_decoded(value: str) -> str:
    return _WORD.sub(lambda word: parse_email(f"Subject: {word[0]}\n\n").subject, value, _MOST_MENDED_WORDS)
