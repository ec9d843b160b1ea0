"""Loads, stores, runs and explains bundles of trained models, and measures their drift."""
