"""The socket of the HTTP endpoints."""

import errno
import socket
from ipaddress import ip_address

from oddsmith.errors import UserError
from oddsmith.settings import Settings


def is_loopback(host: str) -> bool:
    """By its spelling alone. Any other name counts as reaching further, whatever it resolves to today."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def listen(settings: Settings) -> socket.socket:
    address = settings.http
    if not (settings.http_token or is_loopback(address.host)):
        raise UserError(
            f"--http {address} can be reached from other machines, so it needs a token. "
            "Set ODDSMITH_HTTP_TOKEN to a long random text, or listen on 127.0.0.1."
        )
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = "the port is taken" if error.errno == errno.EADDRINUSE else error.strerror
        raise UserError(f"Cannot listen on {address}: {cause}. Choose another address with --http.") from None
