"""What a label can say. Apart from `label`, so that the command line starts quickly."""

from enum import StrEnum


class Kind(StrEnum):
    FRAUD = "fraud"
    BENIGN = "benign"
    SERVICE = "service"
