import re
from pathlib import Path

from docs import metrics_page
from oddsmith.service.avro.records import REJECTION_KIND
from oddsmith.service.watch.metrics import METRICS
from oddsmith_core.features.reader import REJECTION_KINDS

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_of_metrics_is_up_to_date():
    assert metrics_page.PAGE.read_text(encoding="utf-8") == metrics_page.page(), "python -m docs.metrics_page"


def test_the_manual_names_only_metrics_that_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    named = set(re.findall(r"\boddsmith_\w+_(?:total|seconds|ratio|records)\b", text))
    assert named - {metric.name for metric in METRICS} == set()


def test_every_reason_for_a_dead_letter_is_explained():
    text = (DOCS / "records.md").read_text(encoding="utf-8")
    assert [kind for kind in (*REJECTION_KINDS, REJECTION_KIND) if f"| `{kind}` |" not in text] == []
