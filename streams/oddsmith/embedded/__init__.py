"""Real Apache Kafka as a child process, for the demo, for tests and for trying the service out."""

from importlib.util import find_spec

from oddsmith.errors import UserError

if not find_spec("jgo"):
    raise UserError(
        "The embedded Kafka is not installed. Install oddsmith with its extra, as in "
        "`pip install '.[embedded]'`, or give `oddsmith run` a Kafka of your own with --brokers HOST:PORT."
    )

from oddsmith.embedded.cluster import EmbeddedKafka

__all__ = ["EmbeddedKafka"]
