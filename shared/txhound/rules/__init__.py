"""Rules: detectors that prove a pattern, where the models only rank. See docs/detectors.md."""
