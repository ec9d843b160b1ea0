"""Bounds on a list, each well above the largest that its publishers ship."""

from txhound.sources.limits import MIB

MAX_TEXT_BYTES = 64 * MIB
MAX_XML_BYTES = 256 * MIB
MAX_LINES = 1_000_000
MAX_COLUMNS = 100
MAX_CELLS = 5_000_000
"""Of a CSV, and values of a JSON document."""
MAX_YAML_VALUES = 1_000_000
"""With each alias counted as all that it stands for."""
MAX_XML_RECORD_ELEMENTS = 100_000
MAX_DEPTH = 32
