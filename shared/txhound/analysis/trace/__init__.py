"""Follows funds from an address, through files or a graph, and writes the case."""
