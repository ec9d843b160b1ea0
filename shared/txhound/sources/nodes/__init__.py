"""Reads blocks from live nodes, over JSON-RPC."""
