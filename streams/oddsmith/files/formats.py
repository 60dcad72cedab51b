"""Which format a file is in. The content decides, so a pipe or a misnamed file is read as what it is."""

import re
from collections.abc import Iterator

from oddsmith.errors import UserError
from oddsmith.files import delimited, lines, mail, mailboxes, vowpal
from oddsmith.files.folders import Partition
from oddsmith.files.opening import Input, not_utf8
from oddsmith.files.parts import Part
from oddsmith.settings import Settings

_HEAD_BYTES = 1 << 16
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV.",
    rb"\xd0\xcf\x11\xe0": "a workbook. Save it as CSV.",
    rb"(?s).{257}ustar[\0 ]|7z\xbc\xaf": "an archive. Unpack it, and name its folder.",
    rb"\x04\x22\x4d\x18|\xff\x06\0\0sNaPpY": "compressed with LZ4 or Snappy. Unpack it, or use zstd.",
    rb"ARROW1|ORC[\0-\x1f]": "an Arrow or ORC file. Save it as Parquet.",
    rb"Obj\x01": "an Avro file. Save it as Parquet or JSON Lines.",
    rb"SQLite format 3": "a SQLite database. Export a table as CSV.",
}
_JSON = re.compile(rb"(?:\s|null\s|(?:#|//|```).*\n)*+(\{|\[\s*[{\]])")


def read(file: Input, settings: Settings, first_row: int, partition: Partition) -> Iterator[Part]:
    """Rows with no id are numbered from `first_row`."""
    head = file.head(_HEAD_BYTES)
    if head.startswith(b"PAR1\x15"):
        from oddsmith.files import parquet

        return parquet.read(file, settings, first_row, partition)
    for magic, advice in _OTHER_FORMATS.items():
        if re.match(magic, head):
            raise UserError(f"{file.name} is {advice}")
    if mailboxes.is_mbox(head):
        return mail.read_gmail_export(file, settings)
    if settings.encoding != "utf-8":
        file.transcode(settings.encoding)
        head = file.head(_HEAD_BYTES)
    if b"\0" in head[:8]:
        raise not_utf8(file.name)
    if not _JSON.match(head):
        if mailboxes.is_message(head) and re.search(rb"(?im)^(?:received|message-id|from):.*[@;]", head):
            raise UserError(f"{file.name} is a message. Give it, or its folder, as --spam or --ham.")
        if settings.columns or not vowpal.recognizes(head):
            return delimited.read(file, settings, first_row, partition)
        file.rewrite(vowpal.to_json_lines(file, settings))
    return lines.read(file, settings, first_row)
