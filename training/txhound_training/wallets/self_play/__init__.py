"""Self-play: a fraudster learns to change its transactions, and a detector to see through it."""
