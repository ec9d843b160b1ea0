"""`txhound evaluate`: its options are in `command`, and each kind of evaluation has a module."""
