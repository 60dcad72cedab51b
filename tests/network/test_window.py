import json

import pytest
from click.testing import CliRunner

from oddsmith.cli import group
from tests.service.clients import until
from tests.service.workers import Service, clicks, flags

pytestmark = pytest.mark.kafka


def test_the_live_network_is_of_the_examples_that_are_in_the_window(kafka, tmp_path):
    def network(*more):
        result = CliRunner().invoke(group, ["network", *flags(service.settings), "--json", *more])
        return json.loads(result.stdout) if result.exit_code == 0 else {"nodes": [], "rows": 0}

    def fields(*more):
        return {node["name"] for node in network(*more)["nodes"]}

    with Service(kafka.address, tmp_path, partitions=1, window=600) as service:
        worker = service.start().ready()
        events, labels = clicks(0, 400)
        service.send(
            [event | {"retired": f"https://a.example/{event['id'] % 3}"} for event in events], labels
        )
        until(lambda: network()["rows"] == 400, explain=service.logs)
        service.send([], [{"id": number, "label": None} for number in range(100)])
        until(lambda: network()["rows"] == 300, explain=service.logs)
        assert fields() - fields("--ignore=retired") == {"retired"}

        service.send(*clicks(400, 600))
        until(lambda: fields() == {"site", "slot.w", "label"}, explain=service.logs)
        worker.kill()

        edges = {(edge["source"], edge["target"]) for edge in network()["edges"]}
        assert edges == {("site", "label"), ("label", "site")}
        assert fields("--ignore=slot") == {"site", "label"}
