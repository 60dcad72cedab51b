"""What a message's body gives: the text that a reader sees, and the signs of tricks that are played on it."""

from oddsmith_core.features.cells import LINKS, PHRASES, TAGS, TOKENS, WORDS
from oddsmith_core.features.mail import limits, links
from oddsmith_core.features.mail.lookalikes import undisguised
from oddsmith_core.features.mail.mime import Message
from oddsmith_core.features.mail.page import Page, read_page
from oddsmith_core.features.mail.places import Piece, about, place

_BODY, _HIDDEN = place("body", "", WORDS), place("hidden", "", WORDS)
_LINKED, _SPELLED_LINKS = place("links", "", TOKENS), place("links", "", LINKS)
_MISMATCHES, _MARKUP = place("links", "", PHRASES), place("html", "", TAGS)
_ATTACHMENTS, _STRUCTURE = place("attachments", "", TOKENS), place("structure", "", PHRASES)


def content_pieces(message: Message) -> list[Piece]:
    pieces: list[Piece] = []
    plain_parts = len(message.plain) + message.unshown
    traits = [*message.flaws, f"{plain_parts} plain and {len(message.html)} HTML parts"]
    texts, tags = [*message.plain, *message.invitations], limits.HTML_TAGS
    if message.html:
        html = "\n".join(message.html)
        page = read_page(html)
        tags -= page.tags
        texts.insert(0, page.shown)
        traits.append(f"{about(len(page.links))} links")
        # Only its opening counts, as a preview shows it, so that padding cannot sway a score.
        if hidden := page.hidden.strip()[: limits.HIDDEN_CHARACTERS]:
            pieces.append((_HIDDEN, hidden))
        pieces += _linked(page, traits)
        pieces.append(
            (_MARKUP, links.unwrapped(html) if links.may_be_wrapped(" ".join(page.links)) else html)
        )
    if message.attached_html and tags > 0:
        page = read_page("\n".join(message.attached_html), tags)
        texts.append(
            " ".join(page.shown[: 8 * limits.ATTACHED_CHARACTERS].split())[: limits.ATTACHED_CHARACTERS]
        )
        pieces += _linked(page, traits)
    if attached := message.attachments:
        traits += [f"{each.mimetype:.100} of {about(each.encoded_size)} bytes" for each in attached]
        names = " ".join(f"{each.mimetype:.100} {each.filename[-200:]}" for each in attached)
        pieces.append((_ATTACHMENTS, names))
    text, is_mixed = undisguised(links.unwrapped("\n".join(texts)))
    if is_mixed:
        traits.append("look-alike letters of another script in the text")
    return [*pieces, (_STRUCTURE, "\n".join(traits)), (_SPELLED_LINKS, text), (_BODY, text.strip())]


def _linked(page: Page, traits: list[str]) -> list[Piece]:
    if page.is_stripped:
        traits.append("too many attributes in the HTML")
    pieces = [(_LINKED, links.unwrapped(" ".join(page.links)))]
    for label, target in page.labels:
        if sites := links.mismatch(label, target):
            shown, reached = sites
            phrases = (
                "a link names one site and leads to another",
                f"names {shown} falsely",
                f"hides {reached}",
            )
            pieces.append((_MISMATCHES, "\n".join(phrases)))
    return pieces
