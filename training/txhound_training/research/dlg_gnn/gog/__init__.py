"""Reads the Graphs of Graphs (GoG) data set, in the layout of its download."""
