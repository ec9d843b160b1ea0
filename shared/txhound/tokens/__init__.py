"""Token contracts in the stream: a bounded graph of each, and the meta-graph between them."""
