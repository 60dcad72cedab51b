"""Postfix and Dovecot of their own, on loopback, with the settings in deploy/mail."""

import imaplib
import re
import shutil
import smtplib
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from oddsmith.embedded.node import free_ports
from tests.service.clients import until

DEPLOY = Path(__file__).parents[2] / "deploy" / "mail"

_POSTFIX = """
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file = /dev/stdout
myhostname = mx.home.test
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
smtpd_peername_lookup = no
smtp_dns_support_level = disabled
lmtp_dns_support_level = disabled
mydestination =
alias_maps =
local_header_rewrite_clients =
message_size_limit = 50000000
virtual_mailbox_domains = home.test
virtual_transport = lmtp:inet:127.0.0.1:{lmtp}
default_transport = error
"""
_SERVICES = """
127.0.0.1:{smtp} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
error unix - - n - - error
lmtp unix - - n - - lmtp
anvil unix - - n - 1 anvil
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
"""
_DOVECOT = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/dovecot.log
listen = 127.0.0.1
protocols = imap lmtp
ssl = no
postmaster_address = postmaster@home.test
mail_location = maildir:~/mail
namespace inbox {{
  inbox = yes
}}
passdb {{
  driver = static
  args = password=test
}}
userdb {{
  driver = static
  args = uid=nobody gid=nogroup home={folder}/homes/%u
}}
service imap-login {{
  inet_listener imap {{
    port = {imap}
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp}
  }}
}}
!include {folder}/oddsmith/95-oddsmith.conf
"""


def deployed(path, service):
    """A file of deploy/mail, with the service's ports."""
    return path.read_text().replace("7830", str(service.spamd)).replace("7831", str(service.milter))


class MailServer(ExitStack):
    """Needs root, as both programs do."""

    def start(self, service):
        # Not pytest's folder, which the programs' own users cannot enter.
        self.folder = folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        self.smtp, self.lmtp, self.imap = free_ports(3)
        own = shutil.copytree(DEPLOY / "dovecot", folder / "oddsmith")
        for path in own.iterdir():
            path.write_text(deployed(path, service).replace("/etc/dovecot", str(folder)))
        for name in ("homes", "queue", "postfix"):
            (folder / name).mkdir()
        shutil.chown(folder / "homes", "nobody")
        (folder / "dovecot.conf").write_text(_DOVECOT.format_map(vars(self)))
        (folder / "postfix/master.cf").write_text(_SERVICES.format_map(vars(self)))
        (folder / "postfix/main.cf").write_text(
            _POSTFIX.format_map(vars(self)) + deployed(DEPLOY / "postfix/main.cf", service)
        )
        dovecot, postfix = ["dovecot", "-c", folder / "dovecot.conf"], ["postfix", "-c", folder / "postfix"]
        self._run([*dovecot, "-F"], [*dovecot, "stop"], self.imap)
        subprocess.run(["sievec", *dovecot[1:], own], check=True)
        self._run([*postfix, "start-fg"], [*postfix, "stop"], self.smtp)
        return self

    def _run(self, start, stop, port):
        log = self.enter_context((self.folder / f"{start[0]}.log").open("a"))
        process = subprocess.Popen(start, stdout=log, stderr=log)
        self.callback(process.wait, 30)
        self.callback(subprocess.run, stop, capture_output=True)

        def listens():
            assert process.poll() is None, self.logs()
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True
            return False

        until(listens, explain=self.logs)

    def logs(self):
        return "\n".join(log.read_text() for log in self.folder.glob("*.log"))

    def send(self, message, to="ann@home.test", helo="out.mail.example"):
        with smtplib.SMTP("127.0.0.1", self.smtp, helo, timeout=60) as smtp:
            smtp.sendmail("user@mail.example", to, re.sub(rb"\r?\n", b"\r\n", message))

    def login(self, user="ann@home.test"):
        session = self.enter_context(imaplib.IMAP4("127.0.0.1", self.imap, timeout=60))
        session.login(user, "test")
        return session

    def delivered(self, session, subject):
        """The folder, the number and the text of the message with this subject, once it is there."""

        def search():
            for folder in ("INBOX", "Junk"):
                session.select(folder)
                if number := session.uid("SEARCH", "SUBJECT", f'"{subject}"')[1][0].decode():
                    return folder, number, session.uid("FETCH", number, "(BODY.PEEK[])")[1][0][1]
            return None

        return until(search, explain=self.logs)

    def move(self, session, subject, folder):
        assert session.uid("MOVE", self.delivered(session, subject)[1], folder)[0] == "OK"
