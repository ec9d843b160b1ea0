"""The trainer service's child process. Its arguments are the job's folder, niceness and cores."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path


def _limit_resources(niceness: int, cores: int) -> None:
    """Lower the priority and limit the cores. Only threads that start later inherit these."""
    os.nice(niceness)
    # ONNX Runtime heeds no variable that caps its threads.
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def _exit_with_parent() -> None:
    """Exit when the service does. The pipe closes however it ends, even by SIGKILL."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    _limit_resources(int(sys.argv[2]), int(sys.argv[3]))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    from txhound_training.retraining.run import run_job

    run_job(Path(sys.argv[1]))
