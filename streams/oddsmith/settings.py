"""Every setting, declared once. Flags, variables, keys of the file and the manual derive from here."""

# The helpers below return `dataclasses.field`, which the linter cannot see.
# ruff: noqa: RUF009

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_data_path

from oddsmith import kinds
from oddsmith.errors import UserError
from oddsmith.kinds import Address, Window
from oddsmith.sources import Declaration, add_flags, environment_of
from oddsmith_core.config import Config, Schema

SECTIONS = {
    "kafka": "Connecting to Kafka",
    "topics": "Topics",
    "records": "Reading records",
    "learning": "Learning",
    "output": "Scored records",
    "service": "The service",
    "embedded": "Local state and the embedded Kafka",
    "files": "Files",
    "logging": "Logging",
}
_WAITS = {"skip": 7 * 86400.0, "negative": 3600.0}


def _setting(section: str, default: Any, kind: kinds.Kind, help: str, **more: Any) -> Any:
    declare = partial(Declaration, section=section, default=default, kind=kind, help=help, **more)
    return field(default=default, repr=not more.get("secret"), metadata={"declare": declare})


_kafka, _topics, _records, _learning, _output, _service, _embedded, _files, _logging = (
    partial(_setting, section) for section in SECTIONS
)


@dataclass(frozen=True)
class Settings:
    """Durations are seconds and sizes are bytes. An attribute is its flag's name with underscores."""

    brokers: str | None = _kafka(None, kinds.BROKERS, "The Kafka cluster.")
    name: str = _kafka(
        "oddsmith",
        kinds.NAME,
        "Prefix of the consumer groups and internal topics, so that several services can share a cluster.",
    )
    security_protocol: str = _kafka(
        "PLAINTEXT",
        kinds.choice("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
        "How to talk to the brokers.",
    )
    sasl_mechanism: str = _kafka(
        "PLAIN", kinds.choice("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"), "How to log in under SASL."
    )
    sasl_username: str | None = _kafka(None, kinds.TEXT, "The SASL user.")
    sasl_password: str | None = _kafka(None, kinds.TEXT, "The SASL user's password.", secret=True)
    ssl_cafile: Path | None = _kafka(
        None, kinds.PATH, "PEM file of the authorities that sign the brokers.", shown="the system's"
    )
    ssl_certfile: Path | None = _kafka(None, kinds.PATH, "PEM file of the client's certificate.")
    ssl_keyfile: Path | None = _kafka(None, kinds.PATH, "PEM file of the client's key.")
    ssl_password: str | None = _kafka(None, kinds.TEXT, "The password of the client's key.", secret=True)

    events_topic: str = _topics("events", kinds.NAME, "Where events arrive. Created if missing.")
    labels_topic: str = _topics("labels", kinds.NAME, "Where labels arrive. Created if missing.")
    scored_topic: str = _topics("scored", kinds.NAME, "Where scored records go. Created if missing.")
    partitions: int = _topics(4, kinds.count(1, 1024), "Partitions of the input topics, if they are created.")
    joiners: int | None = _topics(
        None,
        kinds.count(1, 1024),
        "How many processes can share the joining, fixed when the service is first created.",
        shown="2, or 1 with one partition",
    )

    format: Literal["json", "rfc822"] = _records(
        "json", kinds.choice("json", "rfc822"), "What an event's value is: a JSON object, or a raw message."
    )
    id_field: str = _records("id", kinds.FIELD, "The field that joins a label to its event.")
    time_field: str = _records("time", kinds.FIELD, "The field that holds a row's time in a file.")
    label_field: str = _records("label", kinds.FIELD, "The field that holds the label.")
    label_time_field: str = _records(
        "label_time", kinds.FIELD, "The field that says when the label of a file's row became known."
    )
    weight_field: str | None = _records(None, kinds.FIELD, "The field that holds an event's weight.")
    ignore: tuple[str, ...] = _records((), kinds.FIELDS, "Fields to leave out of the features.")
    classes: tuple[str, ...] = _records(
        (),
        kinds.CLASSES,
        "Names, for more than two classes or for two with other spellings (the last is then the positive "
        "one). A backtest finds them in the file.",
        shown="two",
    )
    default_label: str | None = _records(
        None, kinds.TEXT, "The label of a label record that names none, for topics that hold only clicks."
    )

    unlabelled: Literal["skip", "negative"] = _learning(
        "skip",
        kinds.choice("skip", "negative"),
        "What silence at the end of the wait means: skip suits mail, and negative suits clicks.",
    )
    wait: float | None = _learning(
        None,
        kinds.DURATION,
        "How long an event waits for its label.",
        shown="7d under skip, 1h under negative",
    )
    max_waiting: int = _learning(
        Config.max_waiting, kinds.count(1, 2**31 - 1), "The most events that wait for a label."
    )
    window: Window = _learning(
        Window(Config.window_examples, None),
        kinds.WINDOW,
        "The newest examples that training uses: a count, or a duration.",
    )
    window_memory: int = _learning(
        Config.window_bytes,
        kinds.size(1 << 20, 1 << 40),
        "The most memory that the window takes. Past it, the oldest examples leave.",
    )
    sketch_size: int = _learning(
        Config.sketch_bytes,
        kinds.size(64 << 10, 64 << 30),
        "The sketch's memory, fixed when the service is first created.",
    )
    shards: int = _learning(
        Config.shards, kinds.count(1, 256), "The sketch's shards, fixed when the service is first created."
    )
    keep_negatives: float = _learning(
        1.0, kinds.SHARE, "Share of negatives kept for training. Probabilities stay unbiased."
    )
    retrain_every: float = _learning(
        Config.retrain_every,
        kinds.DURATION,
        "The shortest gap between retrains. One is due when 5% of the window is new, or, in the service, "
        "when any of it is and an hour has passed.",
    )
    crosses: tuple[tuple[str, str], ...] = _learning(
        (), kinds.CROSSES, "Pairs of fields to cross, beside those found automatically."
    )

    pass_: tuple[str, ...] = _output((), kinds.FIELDS, "Fields to copy into the scored record.")
    false_positive_rate: float | None = _output(
        None, kinds.RATE, "Adds a flag to scored records, set so that about this share of negatives has it."
    )
    reasons: int = _output(
        0, kinds.count(0, 100), "How many of the features that moved it most a scored record names."
    )

    role: Literal["all", "scorer", "joiner", "trainer"] = _service(
        "all", kinds.choice("all", "scorer", "joiner", "trainer"), "The part that this process runs."
    )
    start: Literal["earliest", "latest"] = _service(
        "earliest",
        kinds.choice("earliest", "latest"),
        "Where a new service begins in topics that already hold records.",
    )
    session_timeout: float = _service(
        10.0, kinds.DURATION, "How long a worker may be silent before others take over its partitions."
    )
    snapshot_every: int = _service(
        32 << 20,
        kinds.size(64 << 10, 64 << 30),
        "The least that a partition of an internal log grows between snapshots. A restart replays it.",
    )
    http: Address = _service(Address("127.0.0.1", 6066), kinds.LISTENER, "Where the HTTP endpoints listen.")
    http_token: str | None = _service(
        None, kinds.TEXT, "The bearer token for HTTP. Needed to listen beyond loopback.", secret=True
    )
    schema_registry: str | None = _service(
        None, kinds.URL, "A schema registry, for Avro records. It may hold user:password@.", secret=True
    )

    data_dir: Path = _embedded(
        user_data_path("oddsmith"),
        kinds.PATH,
        "Local state. With outside brokers it is only a cache: deleting it loses nothing.",
        shown="the user's data folder",
    )
    maven_mirror: str | None = _embedded(
        None, kinds.URL, "Where to fetch the embedded Kafka's jars.", secret=True, shown="Maven Central"
    )

    label_delay: float = _files(
        60.0, kinds.DURATION, "When a row has no label time, its label is known this long after the row."
    )
    date_order: Literal["day-first", "month-first"] | None = _files(
        None,
        kinds.choice("day-first", "month-first"),
        "How to read a date such as 01/02/2024.",
        shown="as the first rows show",
    )
    encoding: str = _files("utf-8", kinds.ENCODING, "The encoding of a CSV, TSV or JSON Lines file.")

    log_level: str = _logging(
        "info", kinds.choice("debug", "info", "warning", "error"), "The least that is logged."
    )

    given: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """The attributes that the user set, by a flag, a variable or the file."""

    def __post_init__(self) -> None:
        self._require_distinct("events_topic", "labels_topic", "scored_topic")
        self._require_distinct("id_field", "time_field", "label_field", "label_time_field", "weight_field")
        if self.security_protocol.startswith("SASL"):
            if not (self.sasl_username and self.sasl_password):
                raise UserError(
                    f"--security-protocol {self.security_protocol} needs a user: "
                    "set --sasl-username and ODDSMITH_SASL_PASSWORD."
                )
        elif self.sasl_username or self.sasl_password:
            raise UserError(
                f"A SASL user or password is set, which --security-protocol {self.security_protocol} "
                "does not use. Choose SASL_SSL or SASL_PLAINTEXT."
            )
        if "SSL" not in self.security_protocol and (self.ssl_cafile or self.ssl_certfile or self.ssl_keyfile):
            raise UserError(
                f"A TLS file is set, but --security-protocol {self.security_protocol} does not encrypt. "
                "Choose SSL or SASL_SSL."
            )
        if self.schema_registry and self.format != "json":
            raise UserError(
                "--format rfc822 takes raw messages, and --schema-registry Avro records. Leave one out."
            )
        if self.wait == 0:
            raise UserError("--wait 0 leaves no time for a label to arrive. Give a duration such as 1h.")
        if len(self.classes) > 2 and self.false_positive_rate is not None:
            raise UserError(
                f"--false-positive-rate needs two classes, and there are {len(self.classes)}. Leave it out."
            )

        if self.default_label is not None:
            from oddsmith_core.classes import Classes  # Brings NumPy, which --help must not wait for.

            try:
                Classes(self.classes).parse(self.default_label)
            except ValueError as error:
                raise UserError(f"--default-label names no class: {error}.") from None

    def _require_distinct(self, *names: str) -> None:
        holders: dict[str, str] = {}
        for name in names:
            value, flag = getattr(self, name), DECLARATIONS[name].flag
            if holders.setdefault(value, flag) != flag:
                raise UserError(f"{holders[value]} and {flag} are both {value!r}. Give each its own name.")

    def schema(self) -> Schema:
        return Schema(
            id_field=self.id_field,
            time_field=self.time_field,
            label_field=self.label_field,
            label_time_field=self.label_time_field,
            weight_field=self.weight_field,
            ignored=self.ignore,
            passed=self.pass_,
            classes=self.classes,
            default_label=self.default_label,
            format=self.format,
        )

    def config(self) -> Config:
        return Config(
            classes=self.classes or Config.classes,
            unlabelled=self.unlabelled,
            wait=_WAITS[self.unlabelled] if self.wait is None else self.wait,
            max_waiting=self.max_waiting,
            keep_negatives=self.keep_negatives,
            sketch_bytes=self.sketch_size,
            shards=self.shards,
            window_examples=self.window.examples,
            window_seconds=self.window.seconds,
            window_bytes=self.window_memory,
            retrain_every=self.retrain_every,
            false_positive_rate=self.false_positive_rate,
            crosses=self.crosses,
            reasons=self.reasons,
        )

    def to_environment(self) -> dict[str, str]:
        """The variables that give a child process these same settings, secrets included."""
        return environment_of(DECLARATIONS, vars(self), self.given)


DECLARATIONS: Mapping[str, Declaration] = {
    each.name: each.metadata["declare"](each.name) for each in fields(Settings) if each.metadata
}


def with_settings(*shown: Any) -> Any:
    """Give a click command a flag for every setting, and pass it `settings`.

    `@with_settings("kafka", "data_dir")` names the sections and settings that `--help` shows. The others
    are still accepted, so that one set of flags serves every command. Bare, it shows them all.
    """
    if shown and callable(shown[0]):
        return with_settings()(shown[0])
    if unknown := set(shown) - {*SECTIONS, *DECLARATIONS}:
        raise ValueError(f"Not sections or settings: {sorted(unknown)}")

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        return add_flags(command, DECLARATIONS, set(shown or SECTIONS), Settings)

    return decorate
