"""Turns SIGTERM and Ctrl-C into an event that a process's threads can wait for."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue


@contextmanager
def stop_on_signals(stopping: threading.Event, *others: signal.Signals) -> Iterator[None]:
    """Set `stopping` when SIGTERM, SIGINT or one of `others` arrives. Use it on the main thread.

    The handler wakes a thread through a `SimpleQueue`, which is reentrant, and that thread sets the
    event. Setting it in the handler could deadlock: the interrupted main thread may hold its lock,
    in `wait` or in the handler of an earlier signal. The earlier handlers are restored on exit.
    """
    is_signalled: SimpleQueue[bool] = SimpleQueue()

    def relay() -> None:
        if is_signalled.get():
            stopping.set()

    threading.Thread(target=relay, name="signals", daemon=True).start()
    with ExitStack() as stack:
        stack.callback(is_signalled.put, False)
        for number in (signal.SIGTERM, signal.SIGINT, *others):
            before = signal.signal(number, lambda *_: is_signalled.put(True))
            stack.callback(signal.signal, number, before)
        yield
