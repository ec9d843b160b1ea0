"""Kafka: the topics of a stream, what travels on them, and the runner that all services share."""
