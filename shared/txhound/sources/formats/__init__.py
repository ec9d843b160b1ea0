"""Converts rows to fragments, with a module for each producer of data, listed in `registry`."""
