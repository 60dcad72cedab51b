import pytest

from tests.mail.filters import MailService, letter
from tests.service.workers import serving_from, trained_on

_DELIVERED = (
    "Return-Path: <user@mail.example>\nDelivered-To: ann@home.test\n"
    "Received: from out.mail.example (unknown [127.0.0.1]) by mx.home.test (Postfix)\n"
    "\twith ESMTP id 4F2A91C0B3 for <ann@home.test>; Thu, 1 Jan 2026 10:00:01 +0000\n"
)


@pytest.fixture(scope="module")
def trained(kafka, tmp_path_factory):
    """A service with both listeners and a model. Tests tell their own messages apart by the subject."""
    with MailService(kafka.address, tmp_path_factory.mktemp("mail")) as service:
        worker = service.listen().ready()
        kinds = ["spam", "ham"] * 150
        archive = [_DELIVERED * (n % 4 < 2) + letter(kind, n).decode() for n, kind in enumerate(kinds)]
        service.send([{"mail": mail, "label": kind} for mail, kind in zip(archive, kinds, strict=True)])
        worker.until(lambda status: trained_on(300)(status) and serving_from(280)(status))
        yield service
        worker.stop()
