"""What the roles of one process have in common."""

import time

from aiokafka.admin import AIOKafkaAdminClient

from oddsmith.kafka.group import Group
from oddsmith.service.agents import Agents
from oddsmith.service.avro.registry import Registry
from oddsmith.service.budget import TransactionBudget
from oddsmith.service.creation import Deployment
from oddsmith.service.layout import Layout
from oddsmith.service.serving import Serving
from oddsmith.service.state import WorkerState
from oddsmith.service.trimming import Trimmer
from oddsmith.service.watch.presence import FieldPresence
from oddsmith.service.watch.slices import LiveSlices, ValueNamer

ROLES = ("scorer", "joiner", "trainer")


class Worker:
    def __init__(self, deployment: Deployment, admin: AIOKafkaAdminClient) -> None:
        self.deployment, self.admin = deployment, admin
        self.settings, self.catalog = deployment.settings, deployment.catalog
        self.config = self.settings.config()
        self.layout = Layout.of(self.settings)
        self.roles = ROLES if self.settings.role == "all" else (self.settings.role,)
        fields = self.settings.slices
        slices = LiveSlices(fields, self.config.keep_negatives, time.time()) if fields else None
        self.state = WorkerState(lambda: self.catalog.calibrated_by_audits, slices)
        self.registry = Registry(url) if (url := self.settings.schema_registry) else None
        self.agents = Agents(self.settings.name, self.roles)
        self.trimmer = Trimmer(admin, self.state.untrimmed)
        self.budget = TransactionBudget()
        self.groups: dict[str, Group] = {}
        self.serving = Serving(deployment) if "scorer" in self.roles else None
        self.presence = FieldPresence(self.serving.reader.names if self.serving else {})
        self.value_namer = ValueNamer(fields, self.serving.reader) if self.serving and fields else None
        if self.serving:
            self.serving.replica.on_update = self.state.note_traffic
