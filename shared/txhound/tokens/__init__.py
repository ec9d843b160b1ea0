"""Tracks ERC-20 tokens: a bounded graph of each one's holders, and the meta-graph between them."""
