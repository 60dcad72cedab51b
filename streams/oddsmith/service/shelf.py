"""Which models are kept, so that there is one to roll back to and the topic stays bounded."""

from collections.abc import Collection
from dataclasses import replace

from oddsmith.kafka.transactions import Outbox
from oddsmith.service import chunks
from oddsmith.service.catalog import Catalog
from oddsmith.service.formats import Published
from oddsmith.service.layout import Layout
from oddsmith_core import wire

_NEWEST, _REFUSED = 10, 20
_PERIODS = {3600: 12, 86400: 7}
"""The first model of each of the last 12 hours, and of the last 7 days, that had one."""


def add(outbox: Outbox, layout: Layout, catalog: Catalog, verdict: Published) -> None:
    """Publishes a verdict, and clears out old ones.

    A model is first retired and only deleted the next time, so that a pin cannot cross with its deletion.
    """
    kept = worth_keeping([*catalog.verdicts.values(), verdict])
    outbox.add(layout.catalog, wire.encode(verdict), b"verdict.%d" % verdict.number)
    for number, old in catalog.verdicts.items():
        if number in kept or (catalog.pin and catalog.pin.number == number):
            continue
        retire = old.model and not old.retired
        outbox.add(
            layout.catalog,
            wire.encode(replace(old, retired=True)) if retire else None,
            b"verdict.%d" % number,
        )
        if old.model and old.retired:
            for key in chunks.keys_of(old.model):
                outbox.add(layout.models, None, key)


def worth_keeping(verdicts: Collection[Published]) -> set[int]:
    in_order = sorted(verdicts, key=lambda verdict: verdict.number)
    passed = [verdict for verdict in in_order if verdict.passed and not verdict.retired]
    kept = passed[-_NEWEST:] + [verdict for verdict in in_order if not verdict.passed][-_REFUSED:]
    for seconds, count in _PERIODS.items():
        firsts = {verdict.time // seconds: verdict for verdict in reversed(passed)}
        kept += list(firsts.values())[:count]
    return {verdict.number for verdict in kept}
