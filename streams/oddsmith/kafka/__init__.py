"""Talking to Kafka through aiokafka: connections, topics, groups, reading and transactions."""
