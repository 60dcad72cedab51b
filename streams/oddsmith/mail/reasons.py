"""A message's thousand small effects, summed by field and put in words that a user can read."""

import re
from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

EVERY_FEATURE = 100_000
"""So many reasons must be asked for, for the sums to be whole."""

_SUBJECTS = {
    "mail.subject": "The words of the subject",
    "mail.body": "The words of the text",
    "mail.hidden": "The text that is hidden from the reader",
    "mail.links": "The links",
    "mail.html": "The way in which the HTML is written",
    "mail.attachments": "The attachments",
    "mail.structure": "The way in which the message is put together",
    "mail.from": "The sender's name and address",
    "mail.sender": "The addresses for replies and bounces",
    "mail.to": "The recipients",
    "mail.relays": "The servers that passed it on",
    "mail.authentication": "The checks of the sender",
    "mail.list": "The mailing list",
    "mail.program": "The program that sent it",
    "mail.message_id": "The form of the message's id",
    "mail.layout": "The choice and order of its headers",
    "mail.headers": "The other headers",
}
_TAG = re.compile(r"^[a-z][\w-]*: ")
_WORD, _NAME, _PHRASE = (
    r"[^\W_]{3,}.*[^…]|[^\W_]{3}|[^\x00-\x7f…]{2}",
    r".*\w\.\w.*",
    r"(?!.* then |\d)\S+( \S+){2,}",
)
_TELLING = {
    **dict.fromkeys(("mail.subject", "mail.body", "mail.hidden", "mail.program"), _WORD),
    **dict.fromkeys(("mail.sender", "mail.to", "mail.relays", "mail.list", "mail.message_id"), _NAME),
    **dict.fromkeys(("mail.links", "mail.from", "mail.attachments"), f"{_NAME}|{_PHRASE}"),
    **dict.fromkeys(("mail.structure", "mail.layout"), _PHRASE),
    "mail.authentication": rf"{_NAME}|.*\w=\w+",
}
"""Which of a field's features mean something to a reader."""
_EFFECT = itemgetter("effect")
_EXAMPLES = 4
_EXAMPLE_CHARACTERS = 60
_LEAST_SHARE = 0.01
"""Of the strongest field's effect. A weaker reason is left out."""


def by_field(
    reasons: list[dict[str, Any]], count: int, negative: str = "ham", positive: str = "spam"
) -> list[dict[str, Any]]:
    """A scored record's `reasons`, with one for each field of mail. Those also have a sentence as `reason`.

    >>> found = [{"field": "mail.body", "value": each, "effect": 1.0} for each in ("pills", "(9 values)")]
    >>> by_field(found, 5)[0]["reason"]
    'The words of the text, typical of spam: "pills"'
    """
    effects, features, others = defaultdict[str, float](float), defaultdict[str, list[Any]](list), []
    for reason in reasons:
        features[reason["field"]].append(reason)
    for name, own in features.items():
        fields = name.split(" & ")
        if not all(field in _SUBJECTS for field in fields):
            others += own
            continue
        for field in fields:
            effects[field] += sum(map(_EFFECT, own)) / len(fields)
    least = _LEAST_SHARE * max(map(abs, effects.values()), default=0)
    others = [each for each in others if abs(each["effect"]) >= least]
    for field, effect in sorted(effects.items(), key=lambda item: -abs(item[1]))[:count]:
        if abs(effect) > least:
            values = (each["value"] for each in features[field] if each["effect"] * effect > 0)
            examples = _examples(field, values)
            quoted = ", ".join(f'"{each}"' for each in examples)
            sentence = f"{_SUBJECTS[field]}, typical of {positive if effect > 0 else negative}"
            sentence += f": {quoted}" if quoted else ""
            others.append(
                {"field": field, "value": ", ".join(examples), "effect": round(effect, 4), "reason": sentence}
            )
    return sorted(others, key=lambda each: -abs(each["effect"]))[:count]


def _examples(field: str, values: Iterable[str]) -> list[str]:
    """`values` are strongest first. None of the result repeats a part of another."""
    chosen: list[str] = []
    for value in values if field in _TELLING else ():
        text = " ".join(_TAG.sub("", value).split())[:_EXAMPLE_CHARACTERS]
        repeats = any(text.lower() in each.lower() or each.lower() in text.lower() for each in chosen)
        if (
            text.isprintable()
            and not text.startswith("(")
            and re.fullmatch(_TELLING[field], text)
            and not repeats
        ):
            chosen.append(text)
            if len(chosen) == _EXAMPLES:
                break
    return chosen
