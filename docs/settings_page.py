"""Writes settings.md from the declarations: `python -m docs.settings_page`."""

from pathlib import Path

from oddsmith.setting_sources import Declaration
from oddsmith.settings import DECLARATIONS, SECTIONS

PAGE = Path(__file__).with_name("settings.md")

_OPENING = """\
<!-- Generated from streams/oddsmith/settings.py by `python -m docs.settings_page`. -->
# Settings

Each setting can be given in three ways. The first one present wins.

| Way | Example |
|---|---|
| A flag | `--keep-negatives 0.1` |
| A variable | `ODDSMITH_KEEP_NEGATIVES=0.1` |
| A key in the settings file | `keep-negatives = 0.1`, or `keep_negatives = 0.1` |

The settings file is the one that `--config` or `ODDSMITH_CONFIG` names, or else `oddsmith.toml` in the
current folder. It has no sections, and an unknown key is an error. Every command accepts every setting, so
one file serves them all.

```toml
brokers = "kafka-1:9092,kafka-2:9092"
unlabelled = "negative"
wait = "30m"
ignore = ["session", "user.email"]
```

- A duration has a unit (`ms`, `s`, `m`, `h`, `d`, `w`), as in `500ms` or `1h30m`.
- A size is in powers of 1,024, as in `64MB`. A share is `0.025` or `2.5%`.
- A list is separated by commas, or in the file is an array. A nested field has a dotted name.
- An empty flag, as in `--ignore ""`, takes back a setting that has no default.
  An empty variable counts as unset.
- Give a secret by its variable or in the file, since other users of the machine can see flags.
"""


def page() -> str:
    parts = [_OPENING]
    for section, title in SECTIONS.items():
        rows = "".join(_row(each) for each in DECLARATIONS.values() if each.section == section)
        parts.append(f"## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n{rows}")
    return "\n".join(parts)


def _row(setting: Declaration) -> str:
    default = setting.shown or (f"`{setting.default_text}`" if setting.default_text else "none")
    cells = f"`{setting.flag} {setting.kind.metavar}`", default, setting.help + " A secret." * setting.secret
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
