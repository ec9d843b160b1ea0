"""From signals and scores to incidents and findings, and from findings to OCSF alerts."""
