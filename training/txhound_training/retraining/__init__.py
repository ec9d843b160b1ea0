"""Retraining from a stream: its archive, when to train, and which candidates are published."""
