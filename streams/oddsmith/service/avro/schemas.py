"""From a schema to the function that turns its data into JSON."""

import io
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NoReturn, cast

import orjson
import pybase64

Decode = Callable[[bytes], bytes]
"""Raises `ValueError`, with the cause."""

_SHORT_DECIMAL = "short_decimal"
_DECIMAL_BYTES = 64
"""The time to spell a number grows with the square of its length."""


def refusing(cause: str) -> Decode:
    def refuse(_: bytes) -> NoReturn:
        raise ValueError(cause)

    return refuse


def decoder_of(number: int, texts: Sequence[str]) -> Decode:
    """The last of `texts` is schema `number`, and the others are those that it refers to."""
    import fastavro

    for kind in ("bytes", "fixed"):
        fastavro.read.LOGICAL_READERS[f"{kind}-{_SHORT_DECIMAL}"] = _read_short_decimal
    named: dict[str, Any] = {}
    # fastavro has no one class of error, for a bad schema or for bad data.
    try:
        *referred, own = [_for_reading(orjson.loads(text)) for text in texts]
        for each in referred:
            fastavro.parse_schema(each, named)
        # Only a record carries the types that it refers to, and a record of one field has that field's bytes.
        envelope = {"type": "record", "name": "_Envelope", "fields": [{"name": "value", "type": own}]}
        schema = fastavro.parse_schema(envelope, named)
        _takes_bytes(schema, named, {})
    except Exception as error:
        return refusing(f"schema {number} cannot be used: {error}")

    def decode(data: bytes) -> bytes:
        stream = io.BytesIO(data)
        try:
            text = orjson.dumps(cast(Any, fastavro.schemaless_reader(stream, schema))["value"], _plain)
        except Exception as error:
            raise ValueError(f"the data does not fit schema {number} ({type(error).__name__})") from None
        if stream.tell() < len(data):
            raise ValueError(f"the data goes on after the end of schema {number}")
        return text

    return decode


def _for_reading(schema: Any) -> Any:
    """Without what fastavro checks and the bytes do not depend on: defaults, and that text is a UUID."""
    if isinstance(schema, list):
        return [*map(_for_reading, schema)]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "string" and schema.get("logicalType") == "uuid" and "name" not in schema:
        return "string"
    if schema.get("logicalType") == "decimal":
        schema = schema | {"logicalType": _SHORT_DECIMAL}
    return {key: _for_reading(each) for key, each in schema.items() if key != "default"}


def _read_short_decimal(data: bytes, schema: Any, _: object) -> Decimal:
    if len(data) > _DECIMAL_BYTES or not 0 <= (scale := schema.get("scale", 0)) <= 3 * _DECIMAL_BYTES:
        raise OverflowError
    return Decimal(f"{int.from_bytes(data, signed=True)}e-{scale}")


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return orjson.Fragment(f"{value:f}")
    if isinstance(value, bytes):
        return pybase64.b64encode_as_string(value)
    raise TypeError


def _takes_bytes(schema: Any, named: dict[str, Any], known: dict[str, bool | None]) -> bool:
    """Whether every value does. Refuses schemas under which one record could exhaust stack or memory."""
    match schema:
        case list():
            for branch in schema:
                _takes_bytes(branch, named, known)
        case {"type": "record" | "error", "name": name, "fields": fields}:
            if name not in known:
                known[name] = None
                known[name] = sum(_takes_bytes(field["type"], named, known) for field in fields) > 0
            if (takes := known[name]) is None:
                raise ValueError(f"{name} contains itself")
            return takes
        case {"type": "array", "items": items}:
            if not _takes_bytes(items, named, known):
                raise ValueError("it has an array of items that take no bytes")
        case {"type": "map", "values": values}:
            _takes_bytes(values, named, known)
        case {"type": "fixed", "size": size}:
            return size > 0
        case "null" | {"type": "null"}:
            return False
        case str() if schema in named:
            return _takes_bytes(named[schema], named, known)
    return True
