"""The game in which a fraudster changes its transactions, and a detector learns to see it."""
