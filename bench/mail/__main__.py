"""Benchmarks of mail: `python -m bench.mail --help`."""

import click

from bench.mail.hostile import hostile
from bench.mail.latency import latency
from bench.mail.tricks import tricks

if __name__ == "__main__":
    click.Group(commands=[hostile, latency, tricks])()
