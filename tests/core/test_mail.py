"""What a raw message becomes."""

import base64
import email
import email.policy
import gzip
from email.message import EmailMessage

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.mail import hostile
from oddsmith_core.data.config import Schema
from oddsmith_core.data.feature_keys import VALUE_BITS
from oddsmith_core.features.limits import FEATURES
from oddsmith_core.features.mail import limits
from oddsmith_core.features.reader import Reader
from tests.core.records import READER, batch, keys, refusal, texts

RAW = Reader(Schema(format="rfc822"))
HEAD = (
    "Received: from out.shop.example ([203.0.113.9]) by mx.home.test id A81F3C2207;\r\n"
    " Tue, 5 Mar 2024 10:11:12 +0100\r\n"
    "Date: Tue, 5 Mar 2024 10:11:02 +0100\r\n"
    "From: Jo Seller <jo@news.shop.example>\r\n"
    "Subject: Spring offer\r\n"
)
MAIL = f"{HEAD}\r\nCheap watches at https://www.deals.example/buy?now\r\n"


def found(raw, field):
    return texts(raw.encode() if isinstance(raw, str) else raw, f"mail.{field}", reader=RAW)


def page(html):
    return f"Content-Type: text/html\n\n{html}"


def test_every_way_to_carry_a_message_gives_the_same_features():
    raw = f"{MAIL}Привет ???>>>".encode()
    expected = keys(raw, reader=RAW)
    assert keys({"mail": raw.decode(), "tenant": "acme"}) == expected | keys({"tenant": "acme"})
    for encode in (base64.b64encode, base64.encodebytes, lambda b: base64.urlsafe_b64encode(b).rstrip(b"=")):
        assert keys({"mail_base64": encode(raw).decode()}) == expected
    assert keys(raw.replace(b"\r\n", b"\n"), reader=RAW) == expected


def test_mail_and_other_events_share_a_batch():
    records = [{"a": 1}, {"mail": MAIL}, {"mail": None}, {"mail": {"to": "x"}}, {"mail": "Subject: b\n\n"}]
    features = READER.events(batch(*records))[0].features
    assert [set(features.row(i).tolist()) for i in range(5)] == [keys(each) for each in records]
    assert keys(records[3]) == keys({"mail.to": "x"})


def test_a_whole_record_as_a_message_takes_its_id_from_the_key_or_the_position():
    events, _ = RAW.events(batch(MAIL.encode(), MAIL.encode()), batch(b"m1", b""), "in:0")
    assert events.heads.to_bytes() == [b'{"id":"m1"', b'{"id":"in:0:1"']
    assert RAW.labels(batch({"id": "m1", "label": "spam"}), None, np.zeros(1))[0].ids[0] == events.ids[0]


def test_addresses_relays_and_links_count_with_their_domains_and_networks():
    assert {"jo@news.shop.example", "news.shop.example", "shop.example"} <= found(MAIL, "from")
    assert {"203.0.113.9", "203.0.113", "203.0", "shop.example"} <= found(MAIL, "relays")
    assert {"www.deals.example", "deals.example", "buy"} <= found(MAIL, "links")
    assert {"Spring", "offer"} <= found(MAIL, "subject")
    assert {"Cheap", "watches"} <= found(MAIL, "body")


def test_a_reply_address_in_another_domain_is_a_feature():
    trait = "reply-to outside the sender's domain"
    assert trait in found(f"Reply-To: <jo@other.example>\n{MAIL}", "layout")
    assert trait not in found(f"Reply-To: <help@SHOP.example>\n{MAIL}", "layout")


def test_headers_share_a_few_groups_and_keep_their_own_words():
    reader = Reader(Schema())
    many = HEAD + "".join(f"X-Own-{i}: same\n" for i in range(200)) + "\nHello"
    groups = {key >> VALUE_BITS for key in keys({"mail": many}, reader=reader)}
    assert len(groups) <= 25
    assert groups == set(reader.names)
    assert {"mail.headers", "mail.body"} <= set(reader.names.values())
    assert len(found(many, "headers")) == 200
    assert "x-own-7: same" in found(many, "headers")


@pytest.mark.parametrize(
    "verdict",
    [
        "X-Spam-Status: Yes, score=9.1",
        "x-spam-flag: YES",
        "X-Rspamd-Action: reject",
        "X-Bogosity: Spam",
        "X-Forefront-Antispam-Report: SFV:SPM",
        "X-MS-Exchange-Organization-SCL: 9",
        "X-Gmail-Labels: Junk",
        "X-Mox-Reason: junk-content",
        "X-Unheard-Of: bad",
        "Status: RO",
        "From jo@shop.example  Tue Mar  5 10:11:12 2024",
    ],
)
def test_what_was_added_on_delivery_is_not_learned(verdict):
    assert keys({"mail": f"{verdict}\r\n{MAIL}"}) == keys({"mail": MAIL})


@pytest.mark.parametrize("tag", ["***SPAM***", "[SPAM]", "{Spam?}", "[Possible spam 7.1]", "SPAM:"])
def test_a_verdict_in_the_subject_is_not_learned(tag):
    assert keys({"mail": MAIL.replace("Subject:", f"Subject: {tag}")}) == keys({"mail": MAIL})


def test_dates_and_serial_numbers_are_not_learned():
    later = MAIL.replace("Tue, 5 Mar 2024 10", "Fri, 17 Oct 2025 23").replace("A81F3C2207", "77B0912EE4")
    assert keys({"mail": later}) == keys({"mail": MAIL})


def test_dates_inside_other_headers_and_signatures_are_not_learned():
    def signed(date, signature):
        return f"{HEAD}X-Note: sent {date}\nDKIM-Signature: v=1; d=shop.example; b={signature}\n\nHello"

    first = signed("Tue, 15 Mar 2024 (2024-03-15)", "abc/def")
    assert keys({"mail": first}) == keys({"mail": signed("Fri, 17 Oct 2025 (2025-10-17)", "ghi/jkl")})
    assert "dkim-signature: shop.example" in found(first, "authentication")


def test_padding_the_headers_does_not_hide_the_body():
    padding = "".join(f"X-{i}: {' '.join('abcdefghijklmnopqrstuvwxyz' * 9)}\n" for i in range(400))
    assert "watches" in found(padding + MAIL, "body")


def test_a_field_a_header_or_the_whole_message_can_be_ignored():
    reader = Reader(Schema(ignored=("mail.body", "mail.headers.Acme")))
    kept = keys({"mail": f"Acme: bad\n{MAIL}"}, reader=reader)
    everything = READER.describe(orjson.dumps({"mail": MAIL}))
    assert kept == {key for key, (field, _) in everything.items() if field != "mail.body"}
    assert keys({"mail": MAIL}, reader=Reader(Schema(ignored=("mail",)))) == set()


@pytest.mark.parametrize("padding", ["", "<i></i>" * 1000])
def test_the_body_is_what_a_reader_would_see(padding):
    html = page(
        f"<title>tab</title><style>p {{color: red}}</style>{padding}<p>Vi<!-- x --><b>ag</b>r&#97;</p>one<br>"
        'two<div style="DISPLAY: none">poem <a style="display:none">verse</a></div><script>code</script>'
        '<div style="font-size:0">tiny<p style="font-size:14px;opacity:0.9">large</div>'
        '<a href="http://bank.test@&#101;vil.example/x"></a><img src="//pixel.example/1.gif">'
    )
    words = {text for text in found(html, "body") if text.isalpha()}
    assert words == {"Viagra", "one", "two", "large"}
    assert {"poem", "verse", "tiny"} <= found(html, "hidden")
    assert {"evil.example", "pixel.example"} <= found(html, "links")


@pytest.mark.parametrize(
    ("charset", "encoding", "text", "word"),
    [
        ("gb2312", "gbk", "免費發票代開", "發票"),
        ("shift_jis", "shift_jis", "今なら無料です", "無料"),
        ("koi8-r", "koi8-r", "дешёвые часы", "часы"),
        ("x-unheard-of", "latin-1", "très cheap", "cheap"),
        ("iso-8859-1", "utf-8", "très cheap", "très"),
    ],
)
def test_charsets(charset, encoding, text, word):
    head = f"Content-Type: text/plain;\n charset={charset}\n\n"
    assert word in found(head.encode() + text.encode(encoding), "body")
    assert word in texts({"mail": head + text}, "mail.body")
    assert word in texts({"mail": f"Subject: a\n\n{text}"}, "mail.body")


def test_a_message_with_only_an_attachment_or_no_body():
    message = EmailMessage()
    message.add_attachment(b"MZ" * 99, "application", "octet-stream", filename="Invoice.pdf.exe")
    assert {"exe", "pdf.exe"} <= found(message.as_bytes(), "attachments")
    assert "Spring" in found(HEAD, "subject")


def test_an_enclosed_message_is_read():
    assert "watches" in found(f"Content-Type: message/rfc822\n\n{MAIL}", "body")


@pytest.mark.parametrize(
    "fault",
    [
        "Content-Transfer-Encoding: base64\n\n",
        "Content-Type: multipart/mixed; boundary=absent\n\n",
    ],
    ids=["encoding", "boundary"],
)
def test_broken_mime_is_still_scored(fault):
    raw = f"{HEAD}{fault}Cheap watches! http://deals.example"
    assert "Spring" in found(raw, "subject")
    assert "watches" in found(raw, "body")
    assert "deals.example" in found(raw, "links")
    assert "broken-mime" in found(raw, "structure")


def test_past_a_limit_a_message_is_a_dead_letter():
    multipart = "Content-Type: multipart/mixed; boundary=b\n\n"
    assert keys({"mail": multipart + "--b\n\nx\n" * limits.MAIL_PARTS + "--b--"})
    for parts in (limits.MAIL_PARTS + 1, 10 * limits.MAIL_BOUNDARIES):
        record = {"new": 1, "mail": multipart + "--b\n\nx\n" * parts + "--b--"}
        assert refusal(record) == "too_large"
        assert READER.describe(orjson.dumps(record)) == {}
    assert refusal({"mail": "x" * (limits.MAIL_BYTES + 1)}) == "too_large"
    assert refusal({"mail_base64": MAIL}) == "bad_mail"


@pytest.mark.parametrize("name", hostile.REFUSED)
def test_a_message_that_would_crash_or_hold_up_a_parser_is_refused(name):
    assert refusal({"mail": HEAD + hostile.REFUSED[name]()}) == "too_large"


@pytest.mark.parametrize("name", hostile.SCORED)
def test_an_endless_message_is_cut_short(name):
    raw = HEAD + hostile.SCORED[name]()
    assert len(keys({"mail": raw})) <= FEATURES
    assert "Spring" in found(raw, "subject")


@pytest.mark.parametrize(
    "name", [name for name in hostile.SCORED if "attributes" in name or "quotes" in name]
)
def test_surplus_attributes_never_reach_the_parser(name):
    raw = hostile.SCORED[name]().replace("\n\n", "\n\nwatches ")
    assert "too many attributes in the HTML" in found(raw, "structure")
    assert "watches" in found(raw, "body")


def test_one_overlong_tag_leaves_the_rest_of_the_page_as_it_is():
    raw = hostile.SCORED["a tag of 38,000 attributes"]() + "watches<p hidden>poem"
    assert "watches" in found(raw, "body")
    assert "poem" in found(raw, "hidden")


SCRAPS = [
    *MAIL.encode().splitlines(keepends=True),
    *b"Content-Type:|text/html|message/rfc822|multipart/mixed;boundary=b|\n--b\n|;charset=|utf-16".split(
        b"|"
    ),
    *b"Content-Transfer-Encoding:|base64|quoted-printable|=?utf-8?b?|?=|\n|\n\n| |=\n|\xff|\xe6\x97".split(
        b"|"
    ),
    *b"<html hidden>|<body hidden>|<table>|<svg>|<a href=| style=font-size:0|>|&#xD800;|\0|://".split(b"|"),
    b"Content-Type: text/html\n\n",
]


@given(st.lists(st.lists(st.sampled_from(SCRAPS) | st.binary(max_size=6)).map(b"".join), max_size=6))
def test_any_bytes_are_read_alike_alone_and_in_a_batch(messages):
    events, rejections = RAW.events(batch(*messages))
    assert rejections == []
    for i, raw in enumerate(messages):
        assert sorted(events.features.row(i).tolist()) == sorted(RAW.describe(raw))


@pytest.mark.real_data
def test_words_agree_with_the_standard_librarys_parser_in_every_charset(shared_data):
    compared = 0
    for path in sorted((shared_data / "mime").glob("*.eml")):
        message = email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
        body = None if message.get_body(("html",)) else message.get_body(("plain",))
        for field, text in (("subject", message["subject"]), ("body", body and body.get_content())):
            if text and "\ufffd" not in text:
                plainly = f"Subject: {text}\n\n" if field == "subject" else f"Subject: a\n\n{text}"
                words = {each for each in found(plainly, field) if each.isalpha()}
                assert words <= found(path.read_bytes(), field), path.name
                compared += bool(words)
    assert compared > 70


@pytest.mark.real_data
def test_no_real_message_is_refused(shared_data):
    lines = gzip.decompress((shared_data / "streams/spamassassin.jsonl.gz").read_bytes()).splitlines()
    events, rejections = READER.events(batch(*lines))
    assert rejections == []
    assert events.features.lengths.min() > 20
