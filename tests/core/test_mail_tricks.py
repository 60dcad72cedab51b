"""What the reader of a message sees decides its features, whatever else its sender puts in."""

import pytest

from tests.core.records import keys
from tests.core.test_mail import HEAD, MAIL, RAW, found, page


def multipart(kind, *parts, boundary=None):
    boundary = boundary or kind
    inside = "".join(f"--{boundary}\n{part}\n" for part in parts)
    return f"Content-Type: multipart/{kind}; boundary={boundary}\n\n{inside}--{boundary}--\n"


def words(raw):
    return {text for text in found(raw, "body") if text.isalpha()}


@pytest.mark.parametrize(
    "raw",
    [
        multipart("alternative", "\npoem", page("pills")),
        multipart("alternative", page("pills"), "\npoem"),
        multipart("alternative", page("poem"), page("pills")),
        multipart("alternative", "\npoem", "\npills"),
        multipart("alternative", "\npoem", multipart("related", page("pills"), page("verse"))),
        multipart("mixed", "\npills") + "--mixed\n\npoem",
        multipart("alternative", "\n" + "poem " * 200_000, page("pills")),
    ],
    ids=["plain", "plain last", "two pages", "two texts", "related", "epilogue", "long"],
)
def test_only_the_part_that_is_shown_is_the_body(raw):
    assert words(raw) == {"pills"}


def test_a_footer_beside_the_page_is_shown():
    assert words(multipart("mixed", page("pills"), "\nfooter")) == {"pills", "footer"}


@pytest.mark.parametrize("padding", ["", "<i></i>" * 1000], ids=["short", "long"])
@pytest.mark.parametrize(
    "html",
    [
        "<style>.a{display:none}</style><p class='b a'>poem",
        "<style><!-- /* } */ div > font, #a { visibility: hidden } --></style><div><font>poem",
        "<style>@media screen { div .a b {font: 0/0 serif} }</style><div><p class=a><i><b>poem",
        "<style>.a{display:none !important}</style><p class=a style='display:block'>poem",
        "<style>#a{color:white} p.b{color:black}</style><p id=a class=b>poem",
        "<font color=FFFFFF>poem",
        "<p style='color:rgb(250, 250, 250)'><b>poem",
        "<p style='color:transparent'>poem",
        "<table bgcolor=navy><td><span style='color:#000080'>poem",
        "<div style='background:#000'>poem",
        "<div style='background:url(a.png)'><p style='color:#fff'>poem",
        "<table background=a.png><td><font color=white>poem",
        "<div style='background-image:linear-gradient(#fff, #fff);color:#fff'>poem",
        "<div style='color:#fff'><p style='color:currentColor'>poem",
        "<div style='color:#fff;-webkit-text-fill-color:currentColor'>poem",
        "<div style='color:teal'><p style='background:currentColor'><b>poem",
        "<a style='background-color:currentColor'>poem",
        "<div style='max-height:0;overflow:hidden'>poem",
        "<div style='position:absolute;left:-9999px'>poem",
        "<div style='dis/**/play:none'>poem",
        r"<div style='d\69 spla\y:none'>poem",
        "<div style='position:absolute;top:-50em'>poem",
        "<div style='position:fixed;right:9999px'>poem",
        "<div style='transform:translateX(-999px)'>poem",
        "<div style='clip-path:inset(100%)'>poem",
        "<div style='filter:opacity(0)'>poem",
        "<div style='-webkit-text-fill-color:#fff'>poem",
        "<div style='line-height:0;overflow-y:hidden'>poem",
        "<div style='font-size:calc(0px)'>poem",
        "<div style='font-size:1px'><p style='font-size:2em'>poem",
    ],
)
def test_concealed_text_is_not_the_body(html, padding):
    raw = page(f"pills {padding}{html}")
    assert words(raw) == {"pills"}
    assert "poem" in found(raw, "hidden")


@pytest.mark.parametrize(
    "html",
    [
        "<style>.x .a{display:none}</style><p class=a>sale",
        "<style>.a{display:none}</style><p class=a style='display:block'>sale",
        "<style>@media print{p{display:none}} @media (max-width:600px){p{display:none}}</style><p>sale",
        "<style>p:hover{color:white} p::after{display:none} [[{display:none}</style><p>sale",
        "<style>td{background-color:#036}</style><table><td><font color=white>sale",
        "<body bgcolor=black text=white>sale",
        "<div style='background:url(data:image/png;base64,AA) top / 90px no-repeat #036;color:#fff'>sale",
        "<table bgcolor=navy style='background-image:url(a.png)'><td><font color=white>sale",
        "<div style='background:linear-gradient(90deg, red, rgb(0, 0, 99) 80%);color:#fff'>sale",
        "<div style='color:navy;background:currentColor'><p style='color:#fff'>sale",
        "<font color=white><a href=//a.example>sale",
        "<div style='visibility:hidden'><p style='visibility:visible'>sale",
        "<div style='height:0;color:#999'>sale",
        "<div style='transform:scale(0.5);zoom:0;line-height:0;left:600px;clip-path:inset(0 50%)'>sale",
        "<h1 style='-webkit-text-fill-color:transparent;background:linear-gradient(red,blue)'>sale",
    ],
)
def test_text_that_can_be_seen_is_the_body(html):
    assert words(page(html)) == {"sale"}


@pytest.mark.parametrize("selector", ["p ~ div", "div:nth-child(2n + 0)", "div:first-of-type", ":is(.a)"])
def test_text_that_is_concealed_by_its_place_is_not_the_body(selector):
    assert words(page(f"<style>{selector} {{display:none}}</style><p>pills<div class=a>poem")) == {"pills"}


def test_a_white_letter_parts_two_words_and_a_hidden_link_is_no_link():
    raw = page("cheap<font color=white>x</font>pills <div hidden><a href=//good.example></a></div>")
    assert words(raw) == {"cheap", "pills"}
    assert not found(raw, "links")


def test_look_alike_letters_give_the_same_words_and_are_a_feature():
    plain = "From: Apple <a@b.example>\nSubject: cheap offer\n\ncopy a free watch today"
    head, _, rest = plain.partition("Subject:")
    disguised = (
        head.replace("A", "\u0391")
        + "Subject:"
        + rest.translate(str.maketrans("copy", "\u0441\u043e\u0440\u0443"))
    )
    for field in ("from", "subject", "body"):
        assert found(disguised, field) == found(plain, field)
    assert len(keys(disguised.encode(), reader=RAW) - keys(plain.encode(), reader=RAW)) == 3


@pytest.mark.parametrize(
    "subject",
    [
        "=?utf-8?b?0J/RgNA=?=\n =?utf-8?b?uNCy0LXRgg==?=",
        "=?UTF-8?Q?=D0=9F=D1=80=D0?= =?utf-8?Q?=B8=D0=B2=D0=B5=D1=82?=",
        "=?koi8-r?B?8NLJ1w?= =?utf-8?B?0LXRgg?=",
    ],
)
def test_encoded_words_that_are_split_or_unpadded_are_read(subject):
    assert "Привет" in found(f"Subject: {subject}\n\nx", "subject")


def test_russian_stays_russian():
    assert words("\n\nПривет, сор и iPhone") == {"Привет", "сор", "и", "iPhone"}  # noqa: RUF001
    assert words("\n\nПpивeт, сор для вас") == {"Привет", "сор", "для", "вас"}  # noqa: RUF001


def test_a_link_that_names_another_site_than_its_target_is_a_feature():
    def link(text, target):
        return found(page(f'<a href="https://{target}/">https://{text}/</a>'), "links")

    trait = "a link names one site and leads to another"
    assert {trait, "hides evil.co.uk"} <= link("bank.co.uk", "evil.co.uk")
    assert {trait, "hides bank.co.uk"} <= link("evil.co.uk", "bank.co.uk")
    assert trait not in link("www.bank.co.uk", "login.bank.co.uk")


@pytest.mark.parametrize(
    "link",
    [
        "https://eur01.safelinks.protection.outlook.com/?url=https%3A%2F%2Fpills.example%2Fbuy&data=05",
        "https://urldefense.proofpoint.com/v2/url?u=https-3A__pills.example_buy&d=Dw",
        "https://urldefense.com/v3/__https://pills.example/buy__;!!Ab$",
    ],
)
def test_a_link_that_a_gateway_rewrote_is_the_link_that_was_sent(link):
    for form in (page('<a href="{}">pills.example</a>'), "Subject: a\n\nsee {} now"):
        sent = form.format("https://pills.example/buy")
        assert keys({"mail": form.format(link)}) == keys({"mail": sent})


def test_each_method_counts_with_its_result_and_only_the_topmost_results_count():
    own = "Authentication-Results: mx.home.test; spf=fail (dkim=fail); dkim=pass; dmarc=pass\n"
    assert {text for text in found(own + MAIL, "authentication") if "=" in text} == {
        "spf=fail",
        "dkim=pass",
        "dmarc=pass",
    }
    for name in ("Authentication-Results", "authentication-results"):
        forged = f"{own}{HEAD}{name}: mx.home.test; spf=pass smtp.mailfrom=bank.example\n\nHello"
        assert keys({"mail": forged}) == keys({"mail": f"{own}{HEAD}\nHello"})


def test_owners_are_told_apart_by_the_public_suffix_list():
    trait = "reply-to outside the sender's domain"
    assert trait in found("From: a@bank.co.uk\nReply-To: b@evil.co.uk\n\n", "layout")
    assert trait not in found("From: a@bank.co.uk (Jo)\nReply-To: b@help.bank.co.uk\n\n", "layout")


@pytest.mark.parametrize(
    "part",
    [
        "Content-Type: text/calendar\n\nBEGIN:VEVENT\nUID:serial\nSUMMARY:pi\n lls\nURL:http://pills.example\n",
        "Content-Type: text/html\nContent-Disposition: attachment\n\n<form action=//pills.example>pills",
        "Content-Type: application/octet-stream; name=a.htm\n\n<a href=//pills.example>pills</a>",
    ],
)
def test_invitations_and_attached_pages_are_read(part):
    raw = multipart("mixed", "\nhello", part)
    assert {"hello", "pills"} <= words(raw) - {"serial"}
    assert "pills.example" in found(raw, "links")


def test_a_report_of_the_servers_own_filter_is_its_original_and_one_from_outside_is_not():
    report = multipart("mixed", "\njunk", f"Content-Type: message/rfc822; x-spam-type=original\n\n{MAIL}")
    wrapped = f"Received: from localhost by mx.home.test with SpamAssassin\n{report}"
    assert keys({"mail": wrapped}) == keys({"mail": MAIL})
    for relay in (
        "from out.example",
        "from localhost (unknown [203.0.113.9])",
        "from localhost ([IPv6:2001:db8::1])",
    ):
        assert "junk" in words(f"Received: {relay} by mx.home.test\n{wrapped}")
