"""Bounds on input, each well above anything that a real chain or exporter produces."""

MIB = 2**20

MAX_BLOCK_NUMBER = 2**32 - 1
MAX_INDEX = 2**32 - 1
MAX_TIMESTAMP = 2**32 - 1
MAX_UINT64 = 2**64 - 1
MAX_TOPICS = 4
MAX_CALL_DEPTH = 1025
MAX_CODE_BYTES = 2**18
"""What is kept of a contract's creation code. EIP-3860 allows 49,152 bytes."""

MAX_CSV_ROW = 32 * MIB
MAX_TITLE_LINES = 50
MAX_HEADER_LENGTH = 65_536
MAX_DOCUMENT = 256 * MIB
"""What must be in memory whole: a line or document of JSON, or a Parquet file inside gzip."""

MAX_SHEET_ROWS, MAX_SHEET_COLUMNS = 2**20, 256
"""The rows are those of a whole workbook, and as many as one sheet can have."""

MAX_GZIP_RATIO = 500
GZIP_ALLOWANCE = 16 * MIB
"""The ratio applies only beyond this size, as a few repeated rows can compress very well."""
