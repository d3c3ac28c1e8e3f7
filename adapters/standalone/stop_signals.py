"""Turns SIGINT, SIGTERM and SIGHUP into an exception that never interrupts a step or a save."""

import signal
from collections.abc import Callable

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(KeyboardInterrupt):
    """A `KeyboardInterrupt`, so that `except Exception` passes it on."""

    def __init__(self, received: signal.Signals) -> None:
        super().__init__(f"Stopped by {received.name}.")
        self.exit_status = 128 + received


class StopSignals:
    def __init__(self) -> None:
        self.is_deferred = False
        self.received: signal.Signals | None = None
        self.install_handlers()

    def install_handlers(self) -> None:
        for number in STOP_SIGNALS:
            is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not is_under_nohup:
                signal.signal(number, self._handle_signal)

    def call_deferred(self, function: Callable[[], None]) -> None:
        """Raise `Interrupted` only after `function` has returned: a partial step leaves an invalid state."""
        self.is_deferred = True
        try:
            function()
        finally:
            self.is_deferred = False
        self.raise_if_received()

    def raise_if_received(self) -> None:
        if self.received:
            raise Interrupted(self.received)

    def _handle_signal(self, number: int, _: object) -> None:
        """`received` stays set, since other code may swallow the exception, as a finalizer does."""
        self.received = signal.Signals(number)
        if not self.is_deferred:
            raise Interrupted(self.received)
