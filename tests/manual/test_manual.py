"""The manual is followed as a reader would follow it."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import orjson
import pytest

from oddsmith.cli import group
from oddsmith.embedded.node import free_ports
from oddsmith.settings import DECLARATIONS
from tests.mail.filters import needs

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def follow(page, folder):
    """Run a page's shell blocks in order, on ports that are free. Returns what they print."""
    kafka, http, spamd, milter = free_ports(4)
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
    ports = {"9092": kafka, "6066": http, "7830": spamd, "7831": milter}
    script = re.sub("|".join(ports), lambda port: str(ports[port[0]]), script)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "ODDSMITH_HTTP": f"127.0.0.1:{http}"}
    with subprocess.Popen(
        ["bash", "-e", "-c", script],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as shell:
        try:
            output = shell.communicate(timeout=300)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
    assert shell.returncode == 0
    assert "report.html" not in script or (folder / "report.html").stat().st_size > 0
    return output


@pytest.mark.kafka
@pytest.mark.parametrize(("page", "leeway"), [("clicks.md", 0.06), ("conversions.md", 0.04)])
def test_the_walk_throughs_for_ads(tmp_path, page, leeway):
    """The moments of the retrains move the first between 0.27 and 0.3, as the hour does the second."""
    record = re.search(rb'\{"id":"http:.*?\}', follow(page, tmp_path))[0]
    assert orjson.loads(record)["probability"] == pytest.approx(0.3, abs=leeway)


@pytest.mark.kafka
@needs("spamc")
def test_the_walk_through_for_mail(tmp_path):
    output = follow("mail.md", tmp_path)
    assert b"X-Spam-Flag: YES" in output and b"typical of spam" in output
    assert output.count(b"Message successfully un/learned") == 2


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_that_is_shown_has_the_flags_that_it_is_shown_with(page):
    settings = {declared.flag for declared in DECLARATIONS.values()} | {"--help"}
    for name, rest in re.findall(
        r"(?:^|`|uv run )oddsmith ([a-z]+)([^`\n|>]*)", page.read_text(), re.MULTILINE
    ):
        if name in group.list_commands(None):
            command = group.get_command(None, name)
            commands = [command, *getattr(command, "commands", {}).values()]
            flags = {flag for each in commands for parameter in each.params for flag in parameter.opts}
            assert set(re.findall(r"--[a-z-]+", rest)) <= flags | settings, name + rest
