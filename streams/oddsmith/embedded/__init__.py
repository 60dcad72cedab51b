"""Real Apache Kafka as a child process, for the demo, for tests and for trying the service out."""

from oddsmith.errors import UserError

try:
    from oddsmith.embedded.cluster import EmbeddedKafka
except ModuleNotFoundError as error:
    if error.name not in ("filelock", "jgo"):
        raise
    raise UserError(
        "The embedded Kafka is not installed. Install oddsmith with its extra, as in "
        "`pip install '.[embedded]'`, or name a Kafka of your own with --brokers HOST:PORT."
    ) from None

__all__ = ["EmbeddedKafka"]
