"""Plain Faust agents, at least once."""

import gc
import sys

import faust
import uvloop

from bench.speed.peers.wabbit import Join

brokers, events, labels, scored, interface = sys.argv[1:]
join = Join(interface)
uvloop.install()
app = faust.App(
    scored,
    broker=f"kafka://{brokers}",
    value_serializer="raw",
    web_enabled=False,
    producer_linger=0.1,
    topic_disable_leader=True,
)
output = app.topic(scored)


@app.agent(app.topic(events))
async def score(stream: faust.StreamT) -> None:
    async for key, value in stream.items():
        await output.send(key=key, value=join.score(value))


@app.agent(app.topic(labels))
async def learn(stream: faust.StreamT) -> None:
    async for value in stream:
        join.learn(value)


gc.freeze()
gc.set_threshold(100_000)
app.finalize()
faust.Worker(app, loglevel="error", quiet=True).execute_from_commandline()
