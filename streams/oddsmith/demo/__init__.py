"""The demo: the real service on a throw-away Kafka, and a client that plays traffic and judges the scores."""
