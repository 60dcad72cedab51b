"""Files of events: CSV, TSV, JSON Lines, Parquet and mail, as batches of JSON in time order."""

from oddsmith.files.rows import Rows
from oddsmith.files.source import Source, open_rows

__all__ = ["Rows", "Source", "open_rows"]
