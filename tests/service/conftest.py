import pytest

from tests.service.workers import Service


@pytest.fixture
def service(kafka, tmp_path):
    with Service(kafka.address, tmp_path) as service:
        yield service
