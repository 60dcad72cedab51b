"""Where settings come from: a flag, else an `ODDSMITH_*` variable, else the TOML file."""

import logging
import os
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import Any

import click

from oddsmith.errors import UserError
from oddsmith.setting_types import SWITCH, Kind

_PREFIX = "ODDSMITH_"
_CONFIG_VARIABLE = f"{_PREFIX}CONFIG"
_CONFIG_FILE = Path("oddsmith.toml")


@dataclass(frozen=True)
class Declaration:
    attribute: str
    section: str
    default: Any
    kind: Kind
    help: str
    secret: bool = False
    shown: str | None = None
    """Words for a default that has no fixed text."""

    @property
    def key(self) -> str:
        return self.attribute.rstrip("_").replace("_", "-")

    @property
    def flag(self) -> str:
        return f"--{self.key}"

    @property
    def variable(self) -> str:
        return _PREFIX + self.attribute.rstrip("_").upper()

    @property
    def default_text(self) -> str:
        return self.shown or self.render(self.default)

    def render(self, value: Any) -> str:
        return "" if value in (None, ()) else self.kind.render(value)

    def parse(self, text: str, place: str) -> Any:
        # An empty value is how a flag takes back what the file set.
        if not text and self.default in (None, ()):
            return self.default
        try:
            return self.kind.parse(text if self.secret else text.strip())
        except ValueError:
            hidden = self.secret or "@" in text
            raise UserError(
                f"{place} cannot be {'what it is' if hidden else repr(text)}. Give {self.kind.expected}."
            ) from None


def resolve(
    declarations: Mapping[str, Declaration], flags: Mapping[str, str | None], config: Path | None
) -> dict[str, Any]:
    """The values that the user set, by attribute."""
    texts = {name: (text, place) for name, text, place in from_file(declarations, config)}
    for name, declaration in declarations.items():
        if (flag := flags.get(name)) is not None:
            texts[name] = str(flag), declaration.flag
        elif variable := os.environ.get(declaration.variable):
            texts[name] = variable, declaration.variable
    return {name: declarations[name].parse(*text) for name, text in texts.items()}


def environment_of(
    declarations: Mapping[str, Declaration], values: Mapping[str, Any], given: Collection[str]
) -> dict[str, str]:
    """Variables that stand for `values`, and blank out whatever else the child would inherit."""
    return {_CONFIG_VARIABLE: os.devnull} | {
        each.variable: each.render(values[name]) if name in given or values[name] != each.default else ""
        for name, each in declarations.items()
    }


def add_flags(
    command: Callable[..., Any],
    declarations: Mapping[str, Declaration],
    shown: Collection[str],
    build: Callable[..., Any],
) -> Callable[..., Any]:
    """Wrap a click command's function, which then takes `settings` in place of the flags."""

    @wraps(command)
    def wrapped(*arguments: Any, config: Path | None, **options: Any) -> Any:
        values = resolve(declarations, {name: options.pop(name) for name in declarations}, config)
        settings = build(**values, given=frozenset(values))
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("oddsmith").setLevel(settings.log_level.upper())
        _warn_of_misspelt_variables(declarations)
        return command(*arguments, settings=settings, **options)

    for name, each in reversed(list(declarations.items())):
        click.option(
            each.flag,
            name,
            metavar=each.kind.metavar or None,
            is_flag=each.kind is SWITCH or None,
            default=None,
            help=f"{each.help}  [default: {each.default_text}]" if each.default_text else each.help,
            hidden=name not in shown and each.section not in shown,
        )(wrapped)
    return click.option(
        "--config",
        type=click.Path(path_type=Path),
        envvar=_CONFIG_VARIABLE,
        help=f"A TOML file of settings.  [default: {_CONFIG_FILE}, if it is there]",
    )(wrapped)


def from_file(declarations: Mapping[str, Declaration], path: Path | None) -> Iterator[tuple[str, str, str]]:
    """For each key of a TOML file: its attribute, its value as text, and words for where it stands."""
    if path is None and not _CONFIG_FILE.exists():
        return
    path = path or _CONFIG_FILE
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read the settings file {path}: {error.strerror}. Check --config.") from None
    except ValueError as error:
        raise UserError(
            f'{path} is not valid TOML in UTF-8: {error}. Text needs quotes, as in wait = "7d".'
        ) from None
    by_key = {each.key: name for name, each in declarations.items()}
    unused = dict(by_key)
    for key, value in table.items():
        spelled = key.replace("_", "-")
        if spelled not in by_key:
            close = get_close_matches(spelled.lower(), by_key, 1)
            hint = f"Did you mean {close[0]!r}?" if close else "Keys are named like the flags of --help."
            if isinstance(value, dict):
                hint = f"Settings stand at the top of the file, with no [{key}] above them."
            raise UserError(f"{path} has an unknown key {key!r}. {hint}")
        if spelled not in unused:
            raise UserError(f"{path} sets {spelled!r} twice. Remove one.")
        if isinstance(value, dict):
            raise UserError(
                f"{key} in {path} is a table. Give {declarations[by_key[spelled]].kind.expected}."
            )
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        yield unused.pop(spelled), text, f"{key} in {path}"


def _warn_of_misspelt_variables(declarations: Mapping[str, Declaration]) -> None:
    # Not an error: Kubernetes gives each pod ODDSMITH_PORT and the like for a service named oddsmith.
    known = {each.variable.removeprefix(_PREFIX) for each in declarations.values()} | {"CONFIG"}
    for variable in os.environ:
        name = variable.removeprefix(_PREFIX)
        if name != variable and name not in known and (close := get_close_matches(name, known, 1, 0.8)):
            logging.getLogger(__name__).warning(
                "%s is not a setting, and has no effect. Did you mean %s%s?", variable, _PREFIX, close[0]
            )
