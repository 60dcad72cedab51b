"""Sound inputs, which the fuzzer damages."""

import base64
import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq

VALUES = [
    text.encode()
    for text in (
        *("7", "-0.125", "1e-05", "1.7672256E9", "1767225600000", "12345678901234567890.5", "true", "view"),
        *(
            "2026-01-31T13:05:00Z",
            "10.1.2.3:80",
            "::ffff:1.2.3.4",
            "2001:db8::8:800:200c:417a",
            "ann@a.example",
        ),
        *(
            "https://u@a.www.shop.co.uk:80/cars/used/1?q#f",
            "www.a.example",
            "/a/b",
            "a | b|c",
            "1,200",
            "a;b",
        ),
        *("Mozilla/5.0 (Linux; Android 14) X/1", "WIN £150p now!! 免费发票 fr\u200bee", "[0.5,-2,3]"),
        '{"id":"é\\n","y":1,"p":"{\\"y\\":0,\\"a\\":[1]}","m":[{"type":"view","value":0.9}]}',
    )
]
NAMES = ["id", "ID", "label", "y", "p", "w", "type", "name", "value", "audit", "", "é", "n" * 150, "n" * 2100]

_HEADERS = b"""\
Received: from mx.shop.example (mx.shop.example [10.1.2.3]) by in.example; Mon, 5 Jan 2026 10:00:00 +0000
Authentication-Results: in.example; spf=pass smtp.mailfrom=shop.example; dkim=fail header.d=shop.example
From: =?utf-8?b?0J/RgNC40LLQtdGC?= <ann@shop.co.uk>
To: bob@in.example, "C" <c@[2001:db8::1]>
Subject: [SPAM] =?iso-8859-1?q?Sch=F6ne?= p\xd0\xb0ypal 150p!!
Message-ID: <a1b2c3.99@shop.example>
Date: Mon, 5 Jan 2026 10:00:00 +0000
X-Other: www.a.example 1.2.3
"""
_PAGE = b"""<html><style>.a{display:none} p#b{color:#fff}</style><body bgcolor=white><p class=a>fr<b>e</b>e
<a href="https://x.example/?url=http%3A%2F%2Fpills.example">bank.example</a><img src=//a.example/p.gif>
<font color=white size=0>&amp;&#x430;<!-- c --></font><div style="font-size:0">hidden</div></html>"""
MAILS = [
    _HEADERS + "\nSee http://a.example/b or www.b.example, 免费发票.\n".encode(),
    _HEADERS + b"Content-Type: text/html; charset=windows-1251\n\n" + _PAGE,
    _HEADERS
    + b"Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/html\n"
    + b"Content-Transfer-Encoding: base64\n\n%b\n--b\n" % base64.encodebytes(_PAGE)
    + b"Content-Transfer-Encoding: quoted-printable\n\nche=\nap =C3=A9\n--b\n"
    + b"Content-Type: text/calendar\n\nBEGIN:VEVENT\nSUMMARY:Win\n cash\nEND:VEVENT\n--b\n"
    + b'Content-Type: application/pdf; name="a.pdf.exe"\n\n%%PDF\n--b\n'
    + b"Content-Type: message/rfc822\n\n%b\nInner\n--b--\n" % _HEADERS,
]
MAILBOXES = [b"".join(b"From ann@a.example Mon Jan  5 10:00:00 2026\n%b\n" % mail for mail in MAILS)]


def _parquet():
    table = pa.table({"id": [1, 2], "label": [0, 1], "tags": [["a", "b"], None], "slot": [{"w": 1.5}, None]})
    pq.write_table(table, written := io.BytesIO(), compression="none")
    return written.getvalue()


_TABLE = b'id,time,label,site,note\n1,2026-01-05 10:00,1,a|b,"x ""y""\nz"\n2,1767225600,0, 10.1.2.3 ,\n'
FILES = [
    _TABLE,
    _TABLE.replace(b",", b";"),
    gzip.compress(_TABLE, mtime=0),
    b'{"id": 7.0, "time": 100, "label": 1, "a": [1, {"label": 2}], "label_time": 130}\nnull\n{"LABEL": 0}\n',
    b'{"p": "{\\"y\\": 1, \\"id\\": \\"\\\\u00e9\\",\\n\\"a\\": 2}"}\n{"p": {"y": 0}, "id": null}\n',
    b"1 'a7|site news sport |n price:1.5\n-1 |site games\n",
    _parquet(),
]
