"""How clients reach the brokers, and what the user is told when they cannot."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.helpers import create_ssl_context

from oddsmith.errors import UserError
from oddsmith.kafka import adapter  # noqa: F401 (keeps every client from creating topics)
from oddsmith.kafka.oauth import ClientCredentials, TokenError
from oddsmith.settings import Settings
from oddsmith_core.wire import WireError

Result = TypeVar("Result")

CONNECT_SECONDS = 10.0
REQUEST_SECONDS = 15.0
_METADATA_SECONDS = 10.0
BROKER_ATTEMPTS = 15
"""A request goes to a random broker. Of this many, one almost surely reaches a broker that is healthy."""
ANOTHER_SERVICE = "begin a new service under another --name and --scored-topic"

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
    return {
        "bootstrap_servers": settings.brokers,
        "request_timeout_ms": round(REQUEST_SECONDS * 1000),
        "metadata_max_age_ms": round(_METADATA_SECONDS * 1000),
        **_session_options(settings),
    }


def producer_options(settings: Settings) -> dict[str, Any]:
    """For an `AIOKafkaProducer` whose records all replicas have, once each and in order."""
    compression = None if settings.compression == "none" else settings.compression
    return client_options(settings) | {"enable_idempotence": True, "compression_type": compression}


def _session_options(settings: Settings) -> dict[str, Any]:
    files = settings.ssl_cafile, settings.ssl_certfile, settings.ssl_keyfile
    grant = settings.sasl_username, settings.sasl_password, settings.sasl_scope, settings.sasl_extensions
    return {
        "client_id": settings.name,
        "security_protocol": settings.security_protocol,
        "ssl_context": _tls(*files, settings.ssl_password) if "SSL" in settings.security_protocol else None,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": settings.sasl_password,
        "sasl_oauth_token_provider": settings.sasl_token_url and _tokens(settings.sasl_token_url, *grant),
    }


_tokens = cache(ClientCredentials)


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


async def from_any_broker(request: Callable[[], Awaitable[Result]]) -> Result:
    """An admin client asks a random broker, and one that has just died is still listed."""
    for _ in range(BROKER_ATTEMPTS):
        try:
            return await request()
        except (errors.NodeNotReadyError, errors.KafkaConnectionError):
            continue
    return await request()


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    """An admin client of a cluster that has answered. Kafka's errors inside the block become one line."""
    admin = AIOKafkaAdminClient(**client_options(settings))
    try:
        try:
            await asyncio.wait_for(admin.start(), CONNECT_SECONDS)
        except TimeoutError:
            raise _unreachable(settings, f"no answer in {CONNECT_SECONDS:.0f} s") from None
        except errors.KafkaError:
            raise await _diagnose(settings) from None
        with explained(settings):
            try:
                await from_any_broker(admin.describe_cluster)
            except errors.NodeNotReadyError:
                raise _no_broker(settings) from None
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
            f"or {ANOTHER_SERVICE}."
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
    except TokenError as error:
        return UserError(
            f"--sasl-token-url gave no token for the client {settings.sasl_username!r}: {error.args[0]}. "
            "Check that address, --sasl-username, --sasl-scope and ODDSMITH_SASL_PASSWORD."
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


def _no_broker(settings: Settings) -> UserError:
    cause = "does not answer at the addresses that it advertises. Check its advertised.listeners from here."
    if settings.sasl_token_url:
        # aiokafka takes the refusal of a token for a login, and is then told of no brokers.
        return UserError(
            f"Kafka at {settings.brokers} refused the token of {settings.sasl_username!r}: check "
            f"--sasl-scope, --sasl-extensions, and that it trusts the issuer. Or else it {cause}"
        )
    return UserError(f"Kafka at {settings.brokers} is running, but {cause}")


def _unreachable(settings: Settings, cause: str) -> UserError:
    return UserError(
        f"Cannot reach Kafka at {settings.brokers} ({cause}). Check --brokers, that Kafka is running, "
        f"and that it speaks --security-protocol {settings.security_protocol}."
    )
