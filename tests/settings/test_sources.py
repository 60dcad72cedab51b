import os
import re
from pathlib import Path

import click
import pytest

from docs import settings_page
from oddsmith.errors import UserError
from oddsmith.settings import Settings, with_settings
from oddsmith_core.data.config import Config, Schema


@click.command()
@with_settings("topics", "wait")
def command(settings):
    return settings


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("ODDSMITH_")]:
        monkeypatch.delenv(name)

    def settings(*flags, file=None, **variables):
        if file is not None:
            Path("oddsmith.toml").write_text(file, encoding="utf-8")
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return command.main(list(flags), standalone_mode=False)

    return settings


def test_the_defaults_are_the_cores(resolve):
    settings = resolve()
    assert (settings.config(), settings.schema(), settings.given) == (Config(), Schema(), frozenset())


def test_the_wait_follows_what_silence_means(resolve):
    assert resolve("--unlabelled", "negative").config().wait == 3600
    assert resolve("--unlabelled", "negative", "--wait", "5m").config().wait == 300


def test_a_flag_beats_a_variable_which_beats_the_file(resolve):
    file = '\ufeffname = "file"\nshards = 1\nmax_waiting = 1\npass = ["a", "b"]\nignore = "c"'
    settings = resolve(
        "--name", "flag", "--ignore", "", file=file, ODDSMITH_NAME="variable", ODDSMITH_SHARDS="2"
    )
    assert (settings.name, settings.shards, settings.max_waiting) == ("flag", 2, 1)
    assert (settings.pass_, settings.ignore) == (("a", "b"), ())


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("shard = 1", "unknown key 'shard'. Did you mean 'shards'"),
        ("[kafka]\nname = 'a'", r"no \[kafka\]"),
        ("wait = 7d", "not valid TOML"),
        ("wait = 7", "wait in oddsmith.toml cannot be '7'"),
        ("max-waiting = 1\nmax_waiting = 2", "twice"),
        ("[wait]\ndays = 1", "is a table"),
        ("id-field = 'label'", "--id-field and --label-field are both"),
        ("labels-topic = 'events'", "--events-topic and --labels-topic are both"),
        ("sasl-username = 'me'", "Choose SASL_SSL"),
        ("security-protocol = 'SASL_SSL'", "needs a user"),
        ("ssl-cafile = 'ca.pem'", "does not encrypt"),
        ("wait = 0", "no time"),
        ("classes = ['a', 'b', 'c']\nfalse-positive-rate = 0.01", "needs two classes"),
        ("default-label = 'clicked'", "--default-label.*'clicked'"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(resolve, file, cause):
    with pytest.raises(UserError, match=cause):
        resolve(file=file)


def test_a_named_file_must_exist(resolve):
    with pytest.raises(UserError, match=r"absent\.toml"):
        resolve("--config", "absent.toml")


def test_a_misspelt_variable_is_pointed_out_and_a_foreign_one_is_not(resolve, caplog):
    resolve(ODDSMITH_BROKER="a:1", ODDSMITH_SERVICE_PORT="6066")
    assert caplog.messages == [
        "ODDSMITH_BROKER is not a setting, and has no effect. Did you mean ODDSMITH_BROKERS?"
    ]


def test_a_child_gets_the_same_settings_whatever_it_would_inherit(resolve):
    parent = resolve("--window", "36h", "--crosses", "a*b", "--http-token", "hunter2", "--http", "[::1]:80")
    assert resolve(file="shards = 9", **{"ODDSMITH_NAME": "other", **parent.to_environment()}) == parent
    assert "hunter2" not in repr(parent)


def test_help_shows_the_chosen_settings_and_the_rest_still_work(resolve):
    shown = command.get_help(click.Context(command))
    assert ["--events-topic" in shown, "--wait" in shown, "--shards" in shown] == [True, True, False]
    assert resolve("--shards", "3").shards == 3


def test_the_page_of_settings_is_current():
    assert settings_page.PAGE.read_text("utf-8") == settings_page.page(), "run: python -m docs.settings_page"


def test_the_pages_example_is_a_valid_file(resolve):
    settings = resolve(file=re.search(r"```toml\n(.*?)```", settings_page.page(), re.DOTALL)[1])
    assert settings == Settings(
        brokers="kafka-1:9092,kafka-2:9092",
        unlabelled="negative",
        wait=1800,
        ignore=("session", "user.email"),
    )
