"""Replays a period through the pipeline, and holds its alerts against a list of labels."""
