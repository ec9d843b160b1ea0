"""Trains and evaluates model bundles. Most of it needs the `train` extra."""
