"""Writes metrics.md from the declarations: `python -m docs.metrics_page`."""

from pathlib import Path

from oddsmith.service.watch.metrics import SECTIONS, Metric

PAGE = Path(__file__).with_name("metrics.md")

_OPENING = """\
<!-- Generated from streams/oddsmith/service/watch/metrics.py by `python -m docs.metrics_page`. -->
# Metrics

Every process serves `/metrics` for Prometheus, with no token. Scrape a service's processes as one job.
[Operations](operations.md) has the alert rules and the dashboard.

- A counter counts what this process has committed since it started, so the sum over processes is the
  service's. It stays at 0 in a process without that role.
- A gauge is left out while it has no value, such as the model's age before the first model.
- A label takes only the values listed here. Nothing from an event becomes one, unless `--slices` asks for it.
- `oddsmith_process_*` are the usual CPU, memory and file figures, on Linux.
"""

_CLOSING = """\
## How live quality is measured

The probability that was published for an event is compared with its label, when the two become a training
example. So it is never a figure on data that the model had seen. Under `--unlabelled negative` it trails by
one `--wait`.

- An example counts by its weight, and a sampled negative for all that it stands for.
- A later correction of its label is not applied. An event that was scored before the first model is left out.
- While audit labels set the calibration, only they are judged.
- With more than two classes, the claim that is judged is that the likeliest class is the right one.

The `oddsmith_live_*` gauges are of one process. For a whole service, or another span, divide the counters:

```promql
sum(increase(oddsmith_judged_predicted_total[1d])) / sum(increase(oddsmith_judged_observed_total[1d]))
```
"""


def page() -> str:
    tables = [
        f"## {title}\n\n| Metric | Type | Meaning |\n|---|---|---|\n{''.join(map(_row, metrics))}"
        for title, metrics in SECTIONS.items()
    ]
    return "\n".join([_OPENING, *tables, _CLOSING])


def _row(metric: Metric) -> str:
    labels = metric.label or ",".join(metric.labels)
    name = f"{metric.name}{{{labels}}}" if labels else metric.name
    values = f" One of {', '.join(f'`{each}`' for each in metric.values)}." if len(metric.values) > 1 else ""
    return f"| `{name}` | {metric.kind} | {metric.help}{values} |\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
