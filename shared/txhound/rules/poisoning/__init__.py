"""Address poisoning: baits from look-alike addresses, and the payments that they win."""
