"""Tokens for SASL OAUTHBEARER, by OAuth's client credentials grant (RFC 6749, section 4.4)."""

import math
import time
from urllib.parse import quote_plus

import aiohttp
import orjson
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

_ANSWER_SECONDS = 10.0
_DEFAULT_LIFETIME, _USED_SHARE = 300.0, 0.8


class TokenError(KafkaConnectionError):
    """Its text holds no secret. To aiokafka it is a failed connection, which it tries again."""


class ClientCredentials(AbstractTokenProvider):
    """One is shared by all the clients of a process, in any thread."""

    def __init__(self, url: str, client: str, secret: str, scope: str | None, extensions: str | None) -> None:
        self._url = url
        self._extensions = dict(each.split("=", 1) for each in extensions.split(",")) if extensions else {}
        self._login = aiohttp.BasicAuth(quote_plus(client), quote_plus(secret)).encode()
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._token, self._renew_at, self._expires_at = "", -math.inf, -math.inf

    async def token(self) -> str:
        if (now := time.time()) >= self._renew_at:
            try:
                self._token, lifetime = await self._request()
                self._renew_at, self._expires_at = now + _USED_SHARE * lifetime, now + lifetime
            except TokenError:
                if time.time() >= self._expires_at:
                    raise
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def _request(self) -> tuple[str, float]:
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_ANSWER_SECONDS)) as session,
                session.post(
                    self._url, data=self._form, headers={"Authorization": self._login}, allow_redirects=False
                ) as reply,
            ):
                if reply.status != 200:
                    raise TokenError(f"it answers with status {reply.status}")
                answer = orjson.loads(await reply.read())
                return answer["access_token"], float(answer.get("expires_in", _DEFAULT_LIFETIME))
        except aiohttp.ClientSSLError:
            raise TokenError("TLS fails, or its certificate is not trusted") from None
        except (aiohttp.ClientError, TimeoutError):
            raise TokenError("it does not answer") from None
        except (ValueError, LookupError, TypeError):
            raise TokenError("its answer holds no token") from None
