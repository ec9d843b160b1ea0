"""Why an address has an alert, or has none."""
