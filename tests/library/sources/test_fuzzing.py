import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_damaged_files_and_replies_cause_no_crash_no_hang_and_no_great_use_of_memory():
    """It has a process of its own, so that the peak of memory is the fuzz's alone."""
    command = sys.executable, "-m", "tests.library.sources.fuzzing", "200"
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
