"""The running service: the scorer, the joiner and the trainer, wired together by Kafka topics."""
