"""Which headers count, in which field, and how each is cut."""

import re

from oddsmith_core.features.cells import PATTERN, TOKENS, WORDS

_VERDICT = re.compile(
    r"spam|junk|phish|virus|bogosity|scanner|amavis|barracuda|proofpoint|ironport|mimecast|forefront|crm114"
    r"|sophos|pyzor|razor|oddsmith|verdict|quarantine|classif|score|-[sbp]cl$|^x-(?:pmx|dcc|cmae|vade|gm-)"
    r"|^x-ms-exchange-organization|^x-microsoft-(?:antispam|mailbox)|^x-ymailisg|^x-yahoofiltered"
    # What a mail program notes as its user files a message.
    r"|^(?:x-)?(?:status|keywords|uid|uidl|label|folder)$|^x-(?:gmail-labels|mozilla-|evolution|imap)"
)
_VERDICT_IN_SUBJECT = re.compile(
    r"(?:\*{1,8}|[\[{(<]) ?(?:(?:possible|probable|suspected|likely) )?(?:spam|junk)\b[^\]})>*]{0,20}"
    r"(?:\*+|[\]})>]):? *|^spam: *",
    re.IGNORECASE,
)
_SIGNER = re.compile(r"(?:^|;) ?[ds]=([^;]{1,255})")
_DATE = re.compile(r"date$|time$|timestamp|expir|^reply-by$|^x-received$|-since$")
_FIELDS = {
    "from": r"from$",
    "sender": r"(?:x-)?(?:return-path|sender|reply-to|errors-to|envelope-from)$",
    "to": r"(?:x-original-|delivered-|envelope-)?to$|b?cc$",
    "relays": r"received$|x-originating-ip$",
    "list": r"list-|precedence$|(?:x-)?mailing-list$",
    "program": r"x-mailer$|user-agent$|x-mimeole$",
    "authentication": r"(?:arc-)?authentication-results$|received-spf$|dkim-signature$",
    "structure": r"content-|mime-version$",
    "message_id": r"message-id$",
    "subject": r"subject$",
}


def treatment(name: str) -> tuple[str, int] | None:
    """The field and the cut for a header's name in small letters. None for an earlier filter's verdict."""
    if _VERDICT.search(name):
        return None
    if _DATE.search(name):
        return "layout", PATTERN
    field = next((field for field, names in _FIELDS.items() if re.match(names, name)), "headers")
    return field, WORDS if field == "subject" else TOKENS


def without_verdict(subject: str) -> str:
    """
    >>> without_verdict("***SPAM*** Hello"), without_verdict("Re: [Spam 7.1] Hello")
    ('Hello', 'Re: Hello')
    """
    folded = subject.casefold()
    return _VERDICT_IN_SUBJECT.sub("", subject) if "spam" in folded or "junk" in folded else subject


def domain(address: str) -> list[str]:
    """The last two labels, which hosts of one owner share.

    >>> domain("Jo <jo@News.Shop.example>")
    ['shop', 'example']
    """
    return address.rpartition("@")[2].partition(">")[0].lower().rsplit(".", 2)[-2:]


def signers(signatures: list[str]) -> list[str]:
    """
    >>> signers(["v=1; d=shop.example; s=mail2; t=1700000000; b=Zm9v/d="])
    ['shop.example', 'mail2']
    """
    return _SIGNER.findall(";".join(signatures))


def without_dates(received: list[str]) -> list[str]:
    return [each.rpartition(";")[0] or each for each in received]
