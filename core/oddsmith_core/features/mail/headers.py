"""Which headers count, in which field, and how each is cut."""

import re
from functools import lru_cache

from oddsmith_core.features.cells import PATTERN, TOKENS, WORDS
from oddsmith_core.features.mail.limits import HEADER_CHARACTERS
from oddsmith_core.features.mail.links import owner

RESULTS = frozenset(("authentication-results", "arc-authentication-results", "received-spf"))
"""Where a server records what its checks of the sender found."""

_VERDICT = re.compile(
    r"spam|junk|phish|virus|bogosity|scanner|amavis|barracuda|proofpoint|ironport|mimecast|forefront|crm114"
    r"|sophos|pyzor|razor|oddsmith|verdict|quarantine|classif|score|-[sbp]cl$|^x-(?:pmx|dcc|cmae|vade|gm-)"
    r"|^x-ms-exchange-organization|^x-microsoft-(?:antispam|mailbox)|^x-ymailisg|^x-yahoofiltered"
    r"|^x-(?:mox|purgate|ctch|sieve|mdav|kse|klms|tm-as|tmase|sanitizer|greylist|assp|halon|eopa)"
    r"|^x-.*(?:filter|bayes|-(?:reason|result|action|rating|threat)s?$)"
    # What a mail program notes as its user files a message.
    r"|^(?:x-)?(?:status|keywords|uid|uidl|label|folder)$|^x-(?:gmail-labels|mozilla-|evolution|imap)"
)
_VERDICT_IN_SUBJECT = re.compile(
    r"(?:\*{1,8}|[\[{(<]) ?(?:(?:possible|probable|suspected|likely) )?(?:spam|junk)\b[^\]})>*]{0,20}"
    r"(?:\*+|[\]})>]):? *|^spam: *",
    re.IGNORECASE,
)
_SIGNER = re.compile(r"(?:^|;) ?[ds]=([^;]{1,255})")
_COMMENT = re.compile(r'\([^()]*+\)|"[^"]*+"')
_RESULT = re.compile(r"(?:^|;)\s*+([a-z][\w-]*+)(?:/\d)?\s*+=\s*+([a-z]++)")
_ADDRESS = re.compile(r"""(?<![^\s<>,;:"'(])[^\s<>,;:"'(@]++@[\w.-]++""")
_ZONE = re.compile(r":\d\d +([+-]\d{4}|[A-Z]{1,4})\b")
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


@lru_cache(maxsize=1024)
def domain(address: str) -> str:
    """
    >>> domain("Jo <jo@News.Shop.example>")
    'shop.example'
    """
    return owner(address.rpartition("@")[2].partition(">")[0].partition(" ")[0][-253:])


def recipient(headers: dict[str, list[str]]) -> str:
    """The address that a message was last delivered to, or else its only addressee. Empty for several.

    >>> recipient({"To": ["Ann <ann@home.test>"]}), recipient({"To": ["a@b.test"], "Cc": ["c@d.test"]})
    ('ann@home.test', '')
    """
    addressees = []
    for written, values in headers.items():
        if len(written) == len("delivered-to") and written.lower() == "delivered-to":
            addressees = values[:1]
            break
        if len(written) == len("to") and written.lower() in ("to", "cc"):
            addressees += values
    found = set(_ADDRESS.findall(" ".join(addressees)[:HEADER_CHARACTERS]))
    return found.pop() if len(found) == 1 else ""


def results(name: str, value: str) -> list[str]:
    """Each method with its result (RFC 8601), from one of `RESULTS`.

    >>> results("authentication-results", "mx.test; spf=fail (not; dkim=pass) smtp.helo=a; DKIM = None")
    ['spf=fail', 'dkim=none']
    """
    value = _COMMENT.sub("", value.lower())
    found = _RESULT.findall(f"spf={value}" if name == "received-spf" else value)
    prefix = "forwarded " if name.startswith("arc-") else ""
    return [f"{prefix}{method}={result}" for method, result in found if method != "i"]


def zone(date: str) -> str:
    """
    >>> zone("Tue, 5 Mar 2024 10:11:02 +0100 (CET)")
    'sent in the time zone +0100'
    """
    return f"sent in the time zone {found[1]}" if (found := _ZONE.search(date)) else "sent in no time zone"


def signers(signatures: list[str]) -> list[str]:
    """
    >>> signers(["v=1; d=shop.example; s=mail2; t=1700000000; b=Zm9v/d="])
    ['shop.example', 'mail2']
    """
    return _SIGNER.findall(";".join(signatures))


def without_dates(received: list[str]) -> list[str]:
    return [each.rpartition(";")[0] or each for each in received]
