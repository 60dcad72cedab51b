"""How clients reach the brokers, and what the user is told when they cannot."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.helpers import create_ssl_context

from oddsmith.errors import UserError
from oddsmith.settings import Settings
from oddsmith_core.wire import WireError

CONNECT_SECONDS = 10.0

_GUARDED = {
    errors.TopicAuthorizationFailedError: "topic",
    errors.GroupAuthorizationFailedError: "consumer group",
    errors.TransactionalIdAuthorizationFailed: "transactional id",
    errors.ClusterAuthorizationFailedError: "cluster operation",
}
DENIED = tuple(_GUARDED)
"""Errors that no retry will mend."""

# aiokafka logs every retry as an error, and at its lowest level every request, SASL's with the password.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


def client_options(settings: Settings) -> dict[str, Any]:
    """Keyword arguments that every aiokafka client takes."""
    if settings.brokers is None:
        raise UserError(
            "No Kafka is named. Give --brokers HOST:PORT; `oddsmith run` prints the embedded one's address."
        )
    return {"bootstrap_servers": settings.brokers, **_session_options(settings)}


def _session_options(settings: Settings) -> dict[str, Any]:
    files = settings.ssl_cafile, settings.ssl_certfile, settings.ssl_keyfile
    return {
        "client_id": settings.name,
        "security_protocol": settings.security_protocol,
        "ssl_context": _tls(*files, settings.ssl_password) if "SSL" in settings.security_protocol else None,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": settings.sasl_password,
    }


@cache
def _tls(cafile: Path | None, certfile: Path | None, keyfile: Path | None, password: str | None) -> Any:
    try:
        # With no password at all, OpenSSL would ask the terminal for one.
        return create_ssl_context(cafile=cafile, certfile=certfile, keyfile=keyfile, password=password or "")
    except OSError as error:
        files = ", ".join(str(file) for file in (cafile, certfile, keyfile) if file)
        raise UserError(
            f"Cannot load the TLS files {files}: {error.strerror}. "
            "Give PEM files, and ODDSMITH_SSL_PASSWORD if the key is encrypted."
        ) from None


class _Admin(AIOKafkaAdminClient):
    async def _send_request(self, request: Any, node_id: int | None = None) -> Any:
        """Any broker can answer most requests, and one that has just died is still listed."""
        nodes = [broker.nodeId for broker in self._client.cluster.brokers()] if node_id is None else []
        for node in nodes[1:]:
            with suppress(errors.NodeNotReadyError, errors.KafkaConnectionError):
                return await super()._send_request(request, node)
        return await super()._send_request(request, nodes[0] if nodes else node_id)


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    """An admin client of a cluster that has answered. Kafka's errors inside the block become one line."""
    admin = _Admin(**client_options(settings))
    try:
        try:
            await asyncio.wait_for(admin.start(), CONNECT_SECONDS)
        except TimeoutError:
            raise _unreachable(settings, f"no answer in {CONNECT_SECONDS:.0f} s") from None
        except errors.KafkaError:
            raise await _diagnose(settings) from None
        with explained(settings):
            yield admin
    finally:
        await admin.close()


@contextmanager
def explained(settings: Settings) -> Iterator[None]:
    """Turns Kafka's errors into a `UserError`."""
    try:
        yield
    except DENIED as error:
        who = f"the user {settings.sasl_username!r}" if settings.sasl_username else "this client"
        subject = error.args[0] if error.args else ""
        names = ", ".join(sorted(subject)) if isinstance(subject, set) else subject
        raise UserError(
            f"Kafka gives {who} no permission for the {_GUARDED[type(error)]} {names}".rstrip()
            + ". Grant the ACLs that docs/kafka.md lists."
        ) from None
    except WireError as error:
        raise UserError(
            f"{error}. It is in a topic of the service {settings.name!r}. Use the release that wrote it, "
            "or begin a new service under another --name."
        ) from None
    except errors.KafkaError as error:
        raise UserError(
            f"Kafka at {settings.brokers} failed: {error}. Check the brokers' health and their log."
        ) from None


async def _diagnose(settings: Settings) -> UserError:
    """aiokafka only logs why it could not start, so the first broker is asked once more."""
    host, port, _ = collect_hosts(settings.brokers, randomize=False)[0]
    try:
        connection = await create_conn(
            host, port, request_timeout_ms=CONNECT_SECONDS * 1000, **_session_options(settings)
        )
    except ssl.SSLCertVerificationError as error:
        return UserError(
            f"The certificate of Kafka at {host}:{port} is not trusted: {error.verify_message.rstrip('.')}. "
            "Give its authority with --ssl-cafile, and use a host name that it covers."
        )
    except (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError) as error:
        return UserError(
            f"Kafka at {host}:{port} refused to log in {settings.sasl_username!r} with "
            f"{settings.sasl_mechanism} ({type(error).__name__}). "
            "Check --sasl-username, --sasl-mechanism and ODDSMITH_SASL_PASSWORD."
        )
    except (OSError, errors.KafkaError) as error:
        return _unreachable(settings, str(error) or type(error).__name__)
    connection.close()
    return _unreachable(settings, "it hung up")


def _unreachable(settings: Settings, cause: str) -> UserError:
    return UserError(
        f"Cannot reach Kafka at {settings.brokers} ({cause}). Check --brokers, that Kafka is running, "
        f"and that it speaks --security-protocol {settings.security_protocol}."
    )
