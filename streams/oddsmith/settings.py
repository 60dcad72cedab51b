"""Every setting, declared once. Flags, variables, keys of the file and the manual derive from here."""

# The helpers below return `dataclasses.field`, which the linter cannot see.
# ruff: noqa: RUF009

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_data_path

from oddsmith import setting_types
from oddsmith.errors import UserError
from oddsmith.setting_sources import Declaration, add_flags, environment_of
from oddsmith.setting_types import Address, Network, WindowSize
from oddsmith_core.data.config import Config, Schema

SECTIONS = {
    "kafka": "Connecting to Kafka",
    "topics": "Topics",
    "records": "Reading records",
    "learning": "Learning",
    "output": "Scored records",
    "service": "The service",
    "mail": "Mail servers",
    "embedded": "Local state and the embedded Kafka",
    "files": "Files",
    "logging": "Logging",
}
_WAITS = {"skip": 7 * 86400.0, "negative": 3600.0}


def _setting(section: str, default: Any, kind: setting_types.Kind, help: str, **more: Any) -> Any:
    declare = partial(Declaration, section=section, default=default, kind=kind, help=help, **more)
    return field(default=default, repr=not more.get("secret"), metadata={"declare": declare})


_kafka, _topics, _records, _learning, _output, _service, _mail, _embedded, _files, _logging = (
    partial(_setting, section) for section in SECTIONS
)


@dataclass(frozen=True)
class Settings:
    """Durations are seconds and sizes are bytes. An attribute is its flag's name with underscores."""

    brokers: str | None = _kafka(None, setting_types.BROKERS, "The Kafka cluster.")
    name: str = _kafka(
        "oddsmith",
        setting_types.NAME,
        "Prefix of the consumer groups and internal topics, so that several services can share a cluster.",
    )
    security_protocol: str = _kafka(
        "PLAINTEXT",
        setting_types.choice("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
        "How to talk to the brokers.",
    )
    sasl_mechanism: str = _kafka(
        "PLAIN",
        setting_types.choice("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"),
        "How to log in under SASL.",
    )
    sasl_username: str | None = _kafka(None, setting_types.TEXT, "The SASL user, or the OAuth client's id.")
    sasl_password: str | None = _kafka(
        None, setting_types.TEXT, "The SASL user's password, or the OAuth client's secret.", secret=True
    )
    sasl_token_url: str | None = _kafka(None, setting_types.URL, "Where OAUTHBEARER gets its tokens.")
    sasl_scope: str | None = _kafka(None, setting_types.TEXT, "The scope that OAUTHBEARER asks for.")
    sasl_extensions: str | None = _kafka(
        None,
        setting_types.pattern(
            "KEY=VALUE,...",
            "pairs such as logicalCluster=lkc-1",
            r"[A-Za-z]+=[!-+\--~]+(,[A-Za-z]+=[!-+\--~]+)*",
        ),
        "What OAUTHBEARER sends to the brokers beside the token.",
    )
    ssl_cafile: Path | None = _kafka(
        None, setting_types.PATH, "PEM file of the authorities that sign the brokers.", shown="the system's"
    )
    ssl_certfile: Path | None = _kafka(None, setting_types.PATH, "PEM file of the client's certificate.")
    ssl_keyfile: Path | None = _kafka(None, setting_types.PATH, "PEM file of the client's key.")
    ssl_password: str | None = _kafka(
        None, setting_types.TEXT, "The password of the client's key.", secret=True
    )
    compression: str = _kafka(
        "none",
        setting_types.choice("none", "gzip", "snappy", "lz4", "zstd"),
        "The codec for all that is written to Kafka. Any is read.",
    )

    events_topic: str = _topics("events", setting_types.NAME, "Where events arrive. Created if missing.")
    labels_topic: str = _topics("labels", setting_types.NAME, "Where labels arrive. Created if missing.")
    scored_topic: str = _topics("scored", setting_types.NAME, "Where scored records go. Created if missing.")
    partitions: int = _topics(
        4, setting_types.count(1, 1024), "Partitions of the input topics, if they are created."
    )
    scorers: int = _topics(
        4,
        setting_types.count(1, 1024),
        "How many processes can share the scoring, fixed when the service is first created.",
    )
    joiners: int | None = _topics(
        None,
        setting_types.count(1, 1024),
        "How many processes can share the joining, fixed when the service is first created.",
        shown="2, or 1 with one partition",
    )

    format: Literal["json", "rfc822"] = _records(
        "json",
        setting_types.choice("json", "rfc822"),
        "What an event's value is: a JSON object, or a raw message.",
    )
    id_field: str = _records("id", setting_types.FIELD, "The field that joins a label to its event.")
    time_field: str = _records("time", setting_types.FIELD, "The field that holds a row's time in a file.")
    label_field: str = _records("label", setting_types.FIELD, "The field that holds the label.")
    label_time_field: str = _records(
        "label_time", setting_types.FIELD, "The field that says when the label of a file's row became known."
    )
    weight_field: str | None = _records(None, setting_types.FIELD, "The field that holds an event's weight.")
    ignore: tuple[str, ...] = _records((), setting_types.FIELDS, "Fields to leave out of the features.")
    classes: tuple[str, ...] = _records(
        (),
        setting_types.CLASSES,
        "Names, for more than two classes or for two with other spellings (the last is then the positive "
        "one). A backtest finds them in the file.",
        shown="two",
    )
    default_label: str | None = _records(
        None,
        setting_types.TEXT,
        "The label of a label record that names none, for topics and --labels files that hold only clicks.",
    )

    unlabelled: Literal["skip", "negative"] = _learning(
        "skip",
        setting_types.choice("skip", "negative"),
        "What silence at the end of the wait means: skip suits mail, and negative suits clicks.",
    )
    wait: float | None = _learning(
        None,
        setting_types.DURATION,
        "How long an event waits for its label.",
        shown="7d under skip, 1h under negative",
    )
    max_waiting: int = _learning(
        Config.max_waiting, setting_types.count(1, 2**31 - 1), "The most events that wait for a label."
    )
    window: WindowSize = _learning(
        WindowSize(Config.window_examples, None),
        setting_types.WINDOW,
        "The newest examples that training goes over again: a count, or a duration. Older ones are "
        "remembered in summary.",
    )
    window_memory: int = _learning(
        Config.window_bytes,
        setting_types.size(1 << 20, 1 << 40),
        "The most memory that the window takes. Past it, the oldest examples leave.",
    )
    model_memory: int = _learning(
        Config.model_bytes,
        setting_types.size(1 << 20, 1 << 40),
        "About the most memory that the model's features take in the trainer. The least informative leave.",
    )
    sketch_size: int = _learning(
        Config.sketch_bytes,
        setting_types.size(64 << 10, 64 << 30),
        "The sketch's memory, fixed when the service is first created.",
    )
    shards: int = _learning(
        Config.shards,
        setting_types.count(1, 256),
        "The sketch's shards, fixed when the service is first created.",
    )
    keep_negatives: float = _learning(
        1.0, setting_types.SHARE, "Share of negatives kept for training. Probabilities stay unbiased."
    )
    retrain_every: float = _learning(
        Config.retrain_every,
        setting_types.DURATION,
        "The shortest gap between retrains. One is due when enough of the window is new, or, in the "
        "service, when any of it is and an hour has passed. Surprising labels wait a thirtieth of it.",
    )
    crosses: tuple[tuple[str, str], ...] = _learning(
        (), setting_types.CROSSES, "Pairs of fields to cross, beside those found automatically."
    )

    pass_: tuple[str, ...] = _output((), setting_types.FIELDS, "Fields to copy into the scored record.")
    false_positive_rate: float | None = _output(
        None,
        setting_types.RATE,
        "Adds a flag to scored records, set so that about this share of negatives has it.",
    )
    uncertainty: bool = _output(
        False, setting_types.SWITCH, "Adds the standard deviation of the log-odds to scored records."
    )
    top_classes: int | None = _output(
        None,
        setting_types.count(1, 100),
        "With more than two classes, how many of the likeliest a scored record gives the probabilities of.",
        shown="all",
    )
    reasons: int = _output(
        0, setting_types.count(0, 100), "How many of the features that moved it most a scored record names."
    )

    role: Literal["all", "scorer", "joiner", "trainer"] = _service(
        "all", setting_types.choice("all", "scorer", "joiner", "trainer"), "The part that this process runs."
    )
    start: Literal["earliest", "latest"] = _service(
        "earliest",
        setting_types.choice("earliest", "latest"),
        "Where a new service begins in topics that already hold records.",
    )
    seed: Path | None = _service(
        None,
        setting_types.PATH,
        "A file of `oddsmith train` or `models export` to start from. Ignored once the service has a model.",
    )
    forget_reach: float = _service(
        7 * 86400.0,
        setting_types.DURATION,
        "For how long examples are kept behind the window, so that `oddsmith forget` can take labels back.",
    )
    forget_examples: int = _service(
        10_000_000, setting_types.count(0, 2**40), "About the most examples that are kept for that."
    )
    session_timeout: float = _service(
        10.0,
        setting_types.DURATION,
        "How long a worker may be silent before others take over its partitions.",
    )
    snapshot_every: int = _service(
        32 << 20,
        setting_types.size(64 << 10, 64 << 30),
        "The least that a partition of an internal log grows between snapshots. A restart replays it.",
    )
    slices: tuple[str, ...] = _service(
        (),
        setting_types.FIELDS,
        "Fields by whose values calibration is watched. Status and metrics then show such values.",
    )
    http: Address = _service(
        Address("127.0.0.1", 6066), setting_types.LISTENER, "Where the HTTP endpoints listen."
    )
    http_token: str | None = _service(
        None, setting_types.TEXT, "The bearer token for HTTP. Needed to listen beyond loopback.", secret=True
    )
    schema_registry: str | None = _service(
        None,
        setting_types.URL,
        "A schema registry, for Avro records. It may hold user:password@.",
        secret=True,
    )

    spamd: Address | None = _mail(
        None, setting_types.LISTENER, "Where to answer SpamAssassin's protocol, for spamc and Exim."
    )
    milter: Address | None = _mail(
        None, setting_types.LISTENER, "Where to answer the milter protocol, for Postfix and Sendmail."
    )
    mail_networks: tuple[Network, ...] = _mail(
        (), setting_types.NETWORKS, "Who may call those two, beside loopback. Needed to listen beyond it."
    )
    junk_above: float = _mail(
        0.5,
        setting_types.RATE,
        "The probability above which mail is marked as spam, unless --false-positive-rate decides.",
    )
    reject_above: float | None = _mail(
        None, setting_types.RATE, "The probability above which the milter rejects a message.", shown="never"
    )

    data_dir: Path = _embedded(
        user_data_path("oddsmith"),
        setting_types.PATH,
        "Local state. With outside brokers it is only a cache: deleting it loses nothing.",
        shown="the user's data folder",
    )
    maven_mirror: str | None = _embedded(
        None,
        setting_types.URL,
        "Where to fetch the embedded Kafka's jars.",
        secret=True,
        shown="Maven Central",
    )

    label_delay: float = _files(
        60.0,
        setting_types.DURATION,
        "When a row has no label time, its label is known this long after the row.",
    )
    date_order: Literal["day-first", "month-first"] | None = _files(
        None,
        setting_types.choice("day-first", "month-first"),
        "How to read a date such as 01/02/2024.",
        shown="as the first rows show",
    )
    time_format: str | None = _files(
        None,
        setting_types.TIME_FORMAT,
        "How a file writes its times: a strptime pattern such as %y%m%d%H, epoch for seconds since 1970 or "
        "from any start, or spreadsheet for serial dates.",
        shown="any that is unambiguous",
    )
    columns: tuple[str, ...] = _files(
        (),
        setting_types.COLUMNS,
        "The names of the columns of a file with no header. An empty name leaves its column out.",
    )
    encoding: str = _files("utf-8", setting_types.ENCODING, "The encoding of a text file.")

    log_level: str = _logging(
        "info", setting_types.choice("debug", "info", "warning", "error"), "The least that is logged."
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
        if (self.sasl_mechanism == "OAUTHBEARER") != bool(self.sasl_token_url):
            raise UserError("--sasl-mechanism OAUTHBEARER and --sasl-token-url need each other. Give both.")
        if "SSL" not in self.security_protocol and (self.ssl_cafile or self.ssl_certfile or self.ssl_keyfile):
            raise UserError(
                f"A TLS file is set, but --security-protocol {self.security_protocol} does not encrypt. "
                "Choose SSL or SASL_SSL."
            )
        if self.schema_registry and self.format != "json":
            raise UserError(
                "--format rfc822 takes raw messages, and --schema-registry Avro records. Leave one out."
            )
        if unseen := sorted({*self.slices} & {*self.ignore}):
            raise UserError(
                f"--slices needs {unseen[0]!r} as a feature, and --ignore leaves it out. Choose one."
            )
        if self.wait == 0:
            raise UserError("--wait 0 leaves no time for a label to arrive. Give a duration such as 1h.")
        if len(self.classes) > 2 and self.uncertainty:
            raise UserError(
                f"--uncertainty needs two classes, and there are {len(self.classes)}. Leave it out."
            )
        if len(self.classes) > 2 and self.false_positive_rate is not None:
            raise UserError(
                f"--false-positive-rate needs two classes, and there are {len(self.classes)}. Leave it out."
            )

        if self.spamd or self.milter:
            if self.role not in ("all", "scorer"):
                raise UserError(
                    f"--spamd and --milter need a scorer, and this is a {self.role}. Leave them out."
                )
            if len(self.classes) > 2:
                raise UserError(
                    f"--spamd and --milter need two classes, and --classes names {len(self.classes)}."
                )

        if self.default_label is not None:
            from oddsmith_core.data.labels import Classes  # Brings NumPy, which --help must not wait for.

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
            uncertainty=self.uncertainty,
            model_bytes=self.model_memory,
            top_classes=self.top_classes,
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
