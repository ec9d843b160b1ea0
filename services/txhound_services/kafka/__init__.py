"""Defines a stream's Kafka topics, their messages, and the runner that all services share."""
