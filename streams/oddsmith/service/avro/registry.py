"""Fetching schemas from a Confluent-compatible registry."""

import asyncio
import logging
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote

import aiohttp
import orjson
from yarl import URL

from oddsmith.errors import UserError
from oddsmith.service.avro.schemas import Decode, decoder_of, refusing

logger = logging.getLogger(__name__)

_ANSWER_SECONDS, _RETRY_SECONDS = 10.0, 1.0
_NOT_FOUND = 40401, 40402, 40403
"""The registry's codes for a subject, a version and a schema that it does not have."""
_MOST_SCHEMAS = 1000


class _NotFound(Exception):
    pass


class Registry:
    def __init__(self, address: str) -> None:
        if not find_spec("fastavro"):
            raise UserError("--schema-registry needs the Avro extra, as in `pip install '.[avro]'`.")
        try:
            self._address = URL(address)
        except ValueError:
            raise UserError(
                "--schema-registry is no valid address. Percent-encode any sign in its password."
            ) from None
        self.trouble: str | None = None
        """Why the registry cannot be asked, while records wait for it. It holds no secret."""
        self._decoders: dict[int, Decode] = {}
        self._asking = asyncio.Lock()

    async def decoder(self, number: int) -> Decode:
        """Waits for as long as the registry is away: its outage is no fault of the records."""
        if known := self._decoders.get(number):
            return known
        async with self._asking:
            try:
                found = self._decoders.get(number) or await self._retry(number)
            except _NotFound as error:
                # Not remembered, since the id may be given out later.
                return refusing(str(error))
            finally:
                self.trouble = None
        if len(self._decoders) >= _MOST_SCHEMAS:
            self._decoders.clear()
        return self._decoders.setdefault(number, found)

    async def _retry(self, number: int) -> Decode:
        while True:
            # The errors' own texts hold the address, and so perhaps a password.
            try:
                async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_ANSWER_SECONDS)) as session:
                    return await self._fetch(session, number)
            except aiohttp.ClientResponseError as error:
                trouble = f"it answers with status {error.status}"
            except aiohttp.ClientSSLError:
                trouble = "TLS fails, or its certificate is not trusted"
            except (aiohttp.ClientError, TimeoutError):
                trouble = "it does not answer"
            except (ValueError, LookupError, TypeError, AttributeError):
                trouble = "its answer is not that of a schema registry"
            if trouble != self.trouble:
                logger.error("Cannot fetch schema %d from --schema-registry: %s. Retrying.", number, trouble)
            self.trouble = trouble
            await asyncio.sleep(_RETRY_SECONDS)

    async def _fetch(self, session: aiohttp.ClientSession, number: int) -> Decode:
        async def get(path: str) -> Any:
            # A version that was soft-deleted is still needed by the schemas that refer to it.
            query = {"deleted": "true"} if path.startswith("subjects/") else None
            async with session.get(self._address.joinpath(path, encoded=True), params=query) as reply:
                # Any other 404 means a wrong address, which must not turn good records into dead letters.
                missing = reply.status == 404 and reply.content_type.endswith("json")
                if missing and orjson.loads(await reply.read()).get("error_code") in _NOT_FOUND:
                    raise _NotFound(
                        f"the registry has no schema {number}"
                        if query is None
                        else f"the registry has no {path}, to which schema {number} refers"
                    )
                reply.raise_for_status()
                return orjson.loads(await reply.read())

        async def gather(entry: dict[str, Any]) -> None:
            for each in entry.get("references") or ():
                path = f"subjects/{quote(each['subject'], safe='')}/versions/{each['version']}"
                if path not in referred:
                    await gather(inner := await get(path))
                    referred[path] = inner["schema"]

        if number >= 1 << 31:
            raise _NotFound(f"the registry has no schema {number}")
        entry = await get(f"schemas/ids/{number}")
        kind = entry.get("schemaType") or "AVRO"
        if kind == "JSON":
            return bytes
        if kind != "AVRO":
            return refusing(f"schema {number} is {kind}, and only Avro and JSON are read")
        referred: dict[str, str] = {}
        await gather(entry)
        return decoder_of(number, [*referred.values(), entry["schema"]])
