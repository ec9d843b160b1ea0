"""`txhound serve trainer`."""
