"""Features, counts, models and the three parts of the service, with no I/O and no clock."""
