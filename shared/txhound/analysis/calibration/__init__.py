"""Sets the thresholds of a bundle to a budget of alerts, from a replay with no labels."""
