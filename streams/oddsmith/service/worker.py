"""What the roles of one process have in common."""

from aiokafka.admin import AIOKafkaAdminClient

from oddsmith.kafka.group import Group
from oddsmith.kafka.log import Rounds
from oddsmith.service.agents import Agents
from oddsmith.service.avro.registry import Registry
from oddsmith.service.creation import Site
from oddsmith.service.layout import Layout
from oddsmith.service.serving import Serving
from oddsmith.service.state import State

ROLES = ("scorer", "joiner", "trainer")


class Worker:
    def __init__(self, site: Site, admin: AIOKafkaAdminClient) -> None:
        self.site, self.admin = site, admin
        self.settings, self.catalog = site.settings, site.catalog
        self.config = self.settings.config()
        self.layout = Layout.of(self.settings)
        self.roles = ROLES if self.settings.role == "all" else (self.settings.role,)
        self.state = State(lambda: self.catalog.calibrated_by_audits)
        self.registry = Registry(url) if (url := self.settings.schema_registry) else None
        self.agents = Agents(self.settings.name, self.roles)
        self.rounds = Rounds()
        self.groups: dict[str, Group] = {}
        self.serving = Serving(site) if "scorer" in self.roles else None
        if self.serving:
            self.serving.replica.on_update = self.state.note_traffic
