"""Labels on the labels topic."""
