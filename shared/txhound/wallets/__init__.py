"""The feature stage: what each wallet has done so far, kept current block by block."""
