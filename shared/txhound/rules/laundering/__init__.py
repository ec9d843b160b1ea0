"""Laundering: the shapes in which money is moved to hide it, and the trail of a theft."""
