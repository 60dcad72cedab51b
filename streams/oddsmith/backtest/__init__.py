"""A file replayed through the scorer, the joiner and the trainer with no broker, and judged."""
