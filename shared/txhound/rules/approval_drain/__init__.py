"""The rule `approval-drain`."""
