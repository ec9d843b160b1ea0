"""Runs a service's whole loop on a thread, since only this process reaches the in-memory broker."""

import asyncio
import gc
import signal
import threading
import traceback
from contextlib import suppress

from txhound_services.kafka.runner import ServiceProcess


class ServiceThread(ServiceProcess):
    """Stands in for the `Popen` of `txhound serve`. Once it has ended, none of its work goes on."""

    def __init__(self, service_class, settings):
        super().__init__(terminate=self._end)
        self.cause, self._status, self._loop, self._runners = "", None, None, []
        self._thread = threading.Thread(target=self._main, args=[service_class, settings])
        self._thread.daemon = True
        self._thread.start()

    def poll(self):
        return None if self._thread.is_alive() else self._status

    def wait(self, timeout):
        self._thread.join(timeout)
        assert not self._thread.is_alive(), "the service does not stop"
        return self._status

    def send_signal(self, number):
        if number == signal.SIGKILL:
            self._cancel(-number)
        self.stopping.set()

    def exit(self, error=None):
        self.cause = self.cause or "".join(traceback.format_exception_only(error) if error else "")
        super().exit(error)

    async def _run_all(self, runners):
        self._loop, self._runners = asyncio.get_running_loop(), runners
        if self._status is None:
            await super()._run_all(runners)

    def _main(self, service_class, settings):
        with suppress(SystemExit, asyncio.CancelledError):
            self.run(service_class, settings)
        gc.unfreeze()
        # A process that ends loses its locks.
        for runner in self._runners:
            runner._snapshot_thread.shutdown(cancel_futures=True)
            for worker in list(runner._workers.values()):
                if worker._checkpointer:
                    worker._checkpointer._running.release()

    def _end(self, status):
        self._cancel(status)
        if threading.current_thread() is not self._thread:
            # Holding the handlers' thread keeps the work that is queued on it from running.
            self._thread.join()
        elif self._loop and self._loop.is_running():
            raise asyncio.CancelledError
        raise SystemExit

    def _cancel(self, status):
        def cancel_tasks():
            for task in asyncio.all_tasks():
                task.cancel()

        if self._status is None:
            self._status = status
            if self._loop:
                self._loop.call_soon_threadsafe(cancel_tasks)
