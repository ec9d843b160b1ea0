"""Lists of addresses: one file for each publisher, and `reading` to choose among them."""
