"""Analyses of a scan: explanations, the HTML report, score sheets, backtests and calibration."""
