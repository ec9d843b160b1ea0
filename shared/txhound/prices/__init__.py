"""Dollar prices, learnt from the swaps in the stream."""
