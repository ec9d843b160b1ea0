"""Retraining from a stream: its archive, when to train, and what deserves publishing."""
