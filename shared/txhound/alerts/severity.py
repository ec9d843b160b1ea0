"""How urgent a finding is. `grading` says which findings get which."""

from enum import IntEnum


class Severity(IntEnum):
    """The values are OCSF's `severity_id`."""

    INFORMATIONAL = 1
    LOW = 2
    MEDIUM = 3
    HIGH = 4
    CRITICAL = 5
