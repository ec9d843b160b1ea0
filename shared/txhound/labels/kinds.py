"""What a label can say. Apart from `label`, so that the command line starts quickly."""

from enum import StrEnum


class LabelKind(StrEnum):
    FRAUD = "fraud"
    BENIGN = "benign"
    SERVICE = "service"
    WATCH = "watch"
    """One of the user's own. It says nothing of fraud."""
