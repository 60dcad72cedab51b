"""Pins a release of Kafka: `python tools/lock_jars.py 4.3.1` rewrites both lists of jars."""

import hashlib
import sys
from pathlib import Path

import jgo

from oddsmith.embedded.jars import BROKER_LOCK

TOOLS_LOCK = Path(__file__).parents[1] / "tests" / "console-tools.lock"


def write_lock(lock: Path, artifacts: list) -> None:
    lines = ["# Written by tools/lock_jars.py: group:artifact:version, size, SHA-256."]
    for artifact in artifacts:
        content = artifact.resolve().read_bytes()
        coordinates = f"{artifact.groupId}:{artifact.artifactId}:{artifact.version}"
        lines.append(f"{coordinates} {len(content)} {hashlib.sha256(content).hexdigest()}")
    lock.write_text("\n".join(lines) + "\n")


def main(version: str) -> None:
    broker = jgo.resolve(f"org.apache.kafka:kafka_2.13:{version}")
    slf4j = next(artifact for artifact in broker if artifact.artifactId == "slf4j-api")
    write_lock(BROKER_LOCK, [*broker, jgo.resolve(f"org.slf4j:slf4j-simple:{slf4j.version}")[0]])
    # The console tools need nothing more than the broker's jars; the rest of their tree serves Kafka Connect.
    write_lock(TOOLS_LOCK, jgo.resolve(f"org.apache.kafka:kafka-tools:{version}")[:1])


if __name__ == "__main__":
    main(sys.argv[1])
