"""Feeds blocks to the raw topic, or to a pipeline in this process."""
