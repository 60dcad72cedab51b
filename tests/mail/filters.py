"""Made-up mail, and a service as a mail server sees it."""

import base64
import json
import random
import shutil
import socket
import subprocess
from email.message import EmailMessage

import pytest

from oddsmith.embedded.node import free_ports
from tests.service.clients import until
from tests.service.workers import Service

_WORDS = {
    "spam": "free winner prize pills offer cash",
    "ham": "meeting agenda review lunch draft notes",
    "news": "garden tulip compost seedling trowel bloom",
}


def needs(*programs):
    missing = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(missing), reason=f"{', '.join(missing)} is not installed")


def letter(kind, name, more=""):
    """`name` is its subject, and tells it from any other."""
    draw = random.Random(name)
    text = " ".join(draw.choices(f"{_WORDS[kind]} the your today please for".split(), k=20))
    head = f"From: user{draw.randrange(50)}@mail.example\nTo: ann@home.test\nSubject: {name}\n"
    head += f"Date: Thu, 1 Jan 2026 10:00:00 +0000\nMessage-ID: <{draw.random()}@mail.example>\n"
    return f"{head}{more}\n{text}\n".encode()


def with_attachment(kind, name, size):
    head, _, text = letter(kind, name).partition(b"\n\n")
    body = EmailMessage()
    body.set_content(text.decode())
    body.add_attachment(random.Random(0).randbytes(size), "application", "pdf", filename="a.pdf")
    return head + b"\n" + body.as_bytes()


class MailService(Service):
    def listen(self, **settings):
        self.spamd, self.milter = free_ports(2)
        self.worker = self.start(
            spamd=f"127.0.0.1:{self.spamd}", milter=f"127.0.0.1:{self.milter}", **settings
        )
        return self.worker

    def spamc(self, message, *flags):
        command = [
            "spamc",
            "-F",
            "/dev/null",
            "-d",
            "127.0.0.1",
            "-p",
            str(self.spamd),
            "-s",
            "99999999",
            *flags,
        ]
        return subprocess.run(command, input=message, capture_output=True, timeout=60)

    def ask(self, command, message, *fields, version="1.5"):
        lines = [f"{command} SPAMC/{version}", f"Content-length: {len(message)}", *fields, "", ""]
        return self.exchange("\r\n".join(lines).encode() + message)

    def tell(self, message, kind, user="ann"):
        return self.ask("TELL", message, f"Message-class: {kind}", "Set: local", f"User: {user}")

    def exchange(self, request):
        with socket.create_connection(("127.0.0.1", self.spamd), timeout=30) as connection:
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()

    def published(self, name):
        """The events of the messages with this subject, once there is one."""

        def events():
            records = [json.loads(record.value()) for record in self.client.read(self.events)]
            subject = f"Subject: {name}".encode()
            return [each for each in records if subject in base64.b64decode(each.get("mail_base64", ""))]

        return until(events, explain=self.logs)

    def labelled(self, identity):
        records = [json.loads(record.value()) for record in self.client.read(self.labels)]
        return [(each["label"], each["reporter"]) for each in records if each["id"] == identity]
