"""Turns SIGTERM and Ctrl-C into an event that a process's threads can wait for."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue


@contextmanager
def stop_on_signals(stopping: threading.Event, *others: signal.Signals) -> Iterator[None]:
    """Set `stopping` when SIGTERM, SIGINT or one of `others` arrives. Use it on the main thread.

    A handler must not set the event itself. It interrupts the main thread, which may hold the
    event's lock in `wait` or in the handler of an earlier signal, and would then wait for ever.
    `SimpleQueue.put` is reentrant, so the handler leaves the event to another thread.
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
