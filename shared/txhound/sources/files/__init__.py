"""Finds files, and gets rows out of CSV, JSON and Parquet, whatever the rows mean."""
