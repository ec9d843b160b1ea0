"""Metrics, health checks and logs of the running services."""
