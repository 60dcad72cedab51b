"""The scorer, and the records that it publishes."""
