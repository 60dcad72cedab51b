"""Where a link really leads, and who owns that."""

import re
from functools import cache, lru_cache
from itertools import islice
from urllib.parse import unquote

from publicsuffixlist import PublicSuffixList

# Gateways rewrite the links of the mail that they deliver, so as to check them when they are clicked.
_GATEWAY = (
    r"(?:[\w-]{1,20}\.safelinks\.protection\.(?:outlook\.com|office365\.us)|urldefense\.(?:proofpoint\.)?com"
    r"|linkprotect\.cudasvc\.com|secure-web\.cisco\.com|[\w.-]{1,40}\.trendmicro\.com|[\w.-]{1,40}\.sophos\.com)"
)
_ENCODED_LINK = r"https?(?:%3[Aa]|:)%2[Ff]%2[Ff][^\s&\"'<>]*+"
_REWRITTEN = re.compile(
    rf"://{_GATEWAY}[^\s\"'<>]{{0,200}}?(?:({_ENCODED_LINK})|u=(https?-3A__[^\s&\"'<>]*+)|(?<=v3)/__(http[^\s\"'<>]{{1,900}}?)__;)"
    r"[^\s\"'<>]*+"
)
_REDIRECTED = re.compile(_ENCODED_LINK)
_MOST_LINKS = 300
_HOST = re.compile(r"\s*+(?:https?:)?//(?:[^/?#\\@]*+@)*+([^/?#\\:\s]{1,253})", re.IGNORECASE)
_NAMED_SITE = re.compile(
    r"(?<![\w@.-])(https?://|www\.)?((?:[\w-]{1,63}+\.){1,8}[^\W\d][\w-]{1,23}+)(?![@\w])"
)
_LABEL_CHARACTERS = 200
_TARGET_CHARACTERS = 1000


def unwrapped(text: str) -> str:
    """With each link as it was before a gateway rewrote it, and a redirector's target spelled out.

    >>> unwrapped("https://eur01.safelinks.protection.outlook.com/?url=https%3A%2F%2Fa.example%2Fb&data=05")
    'https://a.example/b'
    >>> unwrapped("https://urldefense.com/v3/__https://a.example/b__;!!Ab$ and /url?q=http%3A%2F%2Fc.example")
    'https://a.example/b and /url?q=http://c.example'
    """
    if not may_be_wrapped(text):
        return text
    past = next(islice(re.finditer("://", text), _MOST_LINKS, None), None)
    cut = past.start() if past else len(text)
    text = _REWRITTEN.sub(_original, text[:cut]) + text[cut:]
    return _REDIRECTED.sub(lambda link: unquote(link[0][:1000]), text, _MOST_LINKS)


def may_be_wrapped(text: str) -> bool:
    return ("%" in text and ("%2F%2F" in text or "%2f%2f" in text)) or ("_" in text and "urldefense" in text)


def _original(link: re.Match[str]) -> str:
    encoded = link[1] or link[3] or link[2].replace("-", "%").replace("_", "/")
    return "://" + unquote(encoded[:1000]).partition("://")[2]


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList()


@lru_cache(maxsize=4096)
def owner(host: str) -> str:
    """The domain that was registered, by the public suffix list.

    >>> owner("News.Shop.example"), owner("mail.shop.co.uk")
    ('shop.example', 'shop.co.uk')
    """
    return _suffixes().privatesuffix(host) or host.lower()


def mismatch(label: str, target: str) -> tuple[str, str] | None:
    """The site that a link's text names and the one that it leads to, if their owners differ.

    >>> mismatch("Sign in at www.bank.example", "http://bank.example@evil.example/")
    ('bank.example', 'evil.example')
    >>> mismatch("bank.com", "https://www.bank.com/"), mismatch("report.pdf", "https://files.example/")
    (None, None)
    """
    label, target = label.strip()[:_LABEL_CHARACTERS], target[:_TARGET_CHARACTERS]
    if label == target:
        return None
    if not ((named := _NAMED_SITE.search(label)) and (host := _HOST.match(unwrapped(target)))):
        return None
    # With no scheme, it is a site only if it ends as one does, or else as the target does.
    ending = named[2].rpartition(".")[2].lower()
    if not (
        named[1]
        or host[1].lower().endswith(f".{ending}")
        or _suffixes().publicsuffix(ending, accept_unknown=False)
    ):
        return None
    shown, reached = owner(named[2]), owner(host[1])
    return None if shown == reached else (shown, reached)
