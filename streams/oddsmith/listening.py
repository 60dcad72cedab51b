"""The sockets of the HTTP endpoints and the mail listeners."""

import errno
import socket
from ipaddress import ip_address

from oddsmith.errors import UserError
from oddsmith.setting_types import Address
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
    bound = _bind(address, "--http")
    bound.listen()
    return bound


def listen_for_mail(address: Address, flag: str, settings: Settings) -> socket.socket:
    """Only bound. Until it is served, a caller is refused at once and lets the mail through."""
    if not (settings.mail_networks or is_loopback(address.host)):
        raise UserError(
            f"{flag} {address} can be reached from other machines, and its protocol has no login. "
            "Name the networks that may call with --mail-networks, or listen on 127.0.0.1."
        )
    return _bind(address, flag)


def _bind(address: Address, flag: str) -> socket.socket:
    bound = socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
        return bound
    except OSError as error:
        bound.close()
        cause = "the port is taken" if error.errno == errno.EADDRINUSE else error.strerror
        raise UserError(f"Cannot listen on {address}: {cause}. Choose another address with {flag}.") from None
