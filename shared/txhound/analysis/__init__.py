"""What a person reads after a scan: explanations, reports, backtests and calibrations."""
