"""A source that, like a node, knows nothing before it has been gone through."""


class UnknownSource:
    chain = None
    files = ()

    def __init__(self, records):
        self._records = records
        self.notes = []
        self.skipped = 0

    def totals(self, first_block=0, last_block=None):
        return None

    def batches(self, rows, first_block=0, last_block=None):
        records, self._records = self._records, None
        yield from records.between(first_block, last_block).split(rows)
        self.notes.append("a block was odd")
        self.skipped = 7
