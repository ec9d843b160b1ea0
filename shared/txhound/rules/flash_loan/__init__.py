"""The rule `flash-loan-exploit`."""
