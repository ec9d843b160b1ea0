import numpy as np

from txhound_training.datasets.examples import ABOUT, Examples

_FIELDS = ["address", "folder", "part", "label", "activity", "received", "is_last"]


def examples_about(rows):
    """Examples with no inputs, from a tuple of _FIELDS for each."""
    about = np.zeros(len(rows), ABOUT)
    about[_FIELDS] = rows
    return Examples(None, about)
