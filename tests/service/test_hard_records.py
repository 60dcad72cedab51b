"""Records that crash, stall or swell."""

import pytest

from oddsmith.kafka.compression import INFLATED_BYTES
from tests.service.workers import altered, clicks

pytestmark = pytest.mark.kafka


def reading(word, action):
    """The program, with a reader that does `action` when it meets `word`."""
    return altered(f"""
        import ctypes, time
        from oddsmith_core.features.reader import Reader
        def troubled(read):
            def trouble(self, values, *rest):
                if {word!r} in values.values.tobytes():
                    {action}
                return read(self, values, *rest)
            return trouble
        Reader.events, Reader.labels = troubled(Reader.events), troubled(Reader.labels)
    """)


def test_records_that_crash_a_worker_become_dead_letters_and_their_neighbours_are_scored(service):
    program, (events, labels) = reading(b"poison", "ctypes.string_at(0)"), clicks(0, 1000)
    worker = service.start(program=program).ready()
    for place in (300, 301, 700):
        events.insert(place, {"id": f"poison-{place}"})
    service.send(events, [*labels, {"id": "poison", "label": 1}])
    assert worker.process.wait(120) < 0
    worker = service.start(program=program)
    worker.until(
        lambda status: status["labels"].get("joined") == 1000 and status["dead_letters"] == {"crash": 4}
    )
    assert service.ids(1000) == list(range(1000))
    letters = service.dead_letters(4)
    assert len(letters) == 4 and all(b"poison" in letter.value() for letter in letters)
    assert b"Segmentation fault" in dict(letters[0].headers())["reason"]


def test_a_fault_that_any_record_meets_makes_no_dead_letter(service):
    service.start(role="scorer").ready().stop()
    service.send(clicks(0, 10)[0])
    worker = service.start(
        role="scorer", program=reading(b"{", "assert self.schema.passed, 'only the warm-up passes a field'")
    )
    assert worker.process.wait(120) == 1
    assert not service.dead_letters(0)


def test_a_record_that_takes_longer_than_a_session_costs_no_worker_its_partitions(service):
    service.start(role="scorer", session_timeout="4s", program=reading(b"slow", "time.sleep(7)")).ready()

    def members():
        (group,) = service.client.admin.describe_consumer_groups([f"{service.name}.scorer"]).values()
        return [member.member_id for member in group.result().members]

    before = members()
    service.send([{"id": "slow"}])
    service.scores(1)
    assert members() == before != []


def test_a_batch_that_inflates_too_far_is_one_dead_letter(service):
    service.client.create(service.events)
    service.send([{"id": 0}])
    options = {"compression.type": "zstd", "message.max.bytes": 2 * INFLATED_BYTES}
    service.client.send(service.events, [bytes(INFLATED_BYTES + 1)], options=options)
    service.send([{"id": 1}])
    service.start(role="scorer")
    assert service.ids(2) == [0, 1]
    (letter,) = service.dead_letters(1)
    assert dict(letter.headers())["reason"].startswith(b"too_large: the batch of offsets 1 to 1")
