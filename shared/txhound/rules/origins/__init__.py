"""Where each address came from: its age, its funder or creator, and whether it is a hub."""
