"""How urgent a finding is. `incident.severity_of` says which findings get which."""

from enum import IntEnum


class Severity(IntEnum):
    """A severity, whose value is OCSF's `severity_id`."""

    INFORMATIONAL = 1
    LOW = 2
    MEDIUM = 3
    HIGH = 4
    CRITICAL = 5
