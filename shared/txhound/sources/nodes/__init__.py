"""Blocks from live nodes, over JSON-RPC."""
