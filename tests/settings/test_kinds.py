from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith import setting_types
from oddsmith.errors import UserError
from oddsmith.setting_types import Address, WindowSize
from oddsmith.settings import DECLARATIONS


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("wait", "500ms", 0.5),
        ("wait", "1h 30m", 5400),
        ("wait", " 1.5d ", 129600),
        ("label_delay", "0", 0),
        ("window", "1,000,000", WindowSize(1_000_000, None)),
        ("window", "7d", WindowSize(None, 604800)),
        ("sketch_size", "1.5 GiB", 3 << 29),
        ("sketch_size", "64mb", 64 << 20),
        ("keep_negatives", "2.5%", 0.025),
        ("brokers", "a, b:1,[::1]:2", "a:9092,b:1,[::1]:2"),
        ("http", ":8080", Address("127.0.0.1", 8080)),
        ("ignore", "a, b.c,,a", ("a", "b.c")),
        ("crosses", "a * b,c*d", (("a", "b"), ("c", "d"))),
        ("security_protocol", "ssl", "SSL"),
        ("encoding", "Latin-1", "iso8859-1"),
        ("sasl_password", " kept ", " kept "),
    ],
)
def test_text_is_read_and_written_back(name, text, value):
    setting = DECLARATIONS[name]
    assert setting.parse(text, "here") == value
    assert setting.parse(setting.render(value), "here") == value


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("wait", text) for text in ("30", "-1s", "1M", "9" * 400 + "d")),
        *(("window", text) for text in ("0", "1,00", "1e6", "")),
        *(("keep_negatives", text) for text in ("0", "1.1", "nan")),
        *(("brokers", text) for text in ("kafka://a:1", "a:99999", "a b", ",")),
        *(("classes", text) for text in ("one", "a,A", "1,1.0")),
        *(("encoding", text) for text in ("nonsense", "rot13")),
        ("false_positive_rate", "1"),
        ("sketch_size", "64"),
        ("crosses", "a*a"),
        ("name", "a/b"),
        ("http", "localhost"),
        ("data_dir", "~nobody-by-this-name/x"),
    ],
)
def test_a_refusal_gives_the_value_the_place_and_the_way_out(name, text):
    with pytest.raises(UserError) as refusal:
        DECLARATIONS[name].parse(text, "here")
    assert str(refusal.value) == f"here cannot be {text!r}. Give {DECLARATIONS[name].kind.expected}."


@pytest.mark.parametrize(("name", "text"), [("schema_registry", "ftp://hunter2"), ("brokers", "u:hunter2@a")])
def test_a_refusal_never_repeats_a_secret(name, text):
    with pytest.raises(UserError) as refusal:
        DECLARATIONS[name].parse(text, "here")
    assert "hunter2" not in str(refusal.value)


@given(st.integers(0, 10**10))
def test_a_duration_survives_being_written(milliseconds):
    assert setting_types.DURATION.parse(setting_types.duration_text(milliseconds / 1000)) == pytest.approx(
        milliseconds / 1000
    )


@given(st.text("0123456789.,_:*%[]-@/ dhmsMBx", max_size=8))
def test_any_text_is_refused_or_survives_being_written(text):
    for setting in DECLARATIONS.values():
        value = setting.default
        with suppress(UserError):
            value = setting.parse(text, "here")
        assert setting.render(setting.parse(setting.render(value), "here")) == setting.render(value)
