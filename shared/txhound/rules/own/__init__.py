"""Users' own rules: conditions in the settings, and plug-ins."""
