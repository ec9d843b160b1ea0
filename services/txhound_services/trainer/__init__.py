"""The trainer, which archives the raw topic and retrains the models when that is due."""
