"""Handling of SIGINT, SIGTERM and SIGHUP.

The first signal raises `KeyboardInterrupt`. No signal interrupts the cleanup that follows; instead, a watchdog thread
terminates the process if the cleanup exceeds a timeout.
"""

import atexit
import os
import signal
import socket
import sys
import time
from threading import Event, Thread, Timer, get_ident

from livefaces.app.cli.terminal import print_message

# The interrupt delay and the shutdown timeout are both measured from the first stop signal.
INTERRUPT_DELAY_SECONDS = 2  # time for a live session to finish its current frame before `KeyboardInterrupt`
SHUTDOWN_TIMEOUT_SECONDS = 10  # time for the entire shutdown; longer than the outputs' flush timeouts

stop_requested = Event()
_interrupts_deferred = False
_is_shutting_down = False


def install_handlers() -> None:
    """Install the stop signal handlers and start the watchdog thread."""
    # The wakeup socket receives a signal even while the main thread is blocked in native code.
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.detach(), warn_on_full_buffer=False)
    Thread(target=_run_watchdog, args=(wakeup_reader, get_ident()), daemon=True).start()
    for signal_number in signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # an ignored signal stays ignored, as nohup requires
            signal.signal(signal_number, _handle_stop_signal)
            # Ignore the signal at exit, when it could otherwise kill the interpreter during finalisation.
            atexit.register(signal.signal, signal_number, signal.SIG_IGN)


def defer_interrupts() -> None:
    """Delay `KeyboardInterrupt` by `INTERRUPT_DELAY_SECONDS`, for a loop that polls `stop_requested`.

    Such a loop is then interrupted only if it is blocked, for example on a full pipe.
    """
    global _interrupts_deferred
    _interrupts_deferred = True


def begin_shutdown() -> None:
    """Disable `KeyboardInterrupt`. A later signal only sets `stop_requested` and starts the shutdown timeout."""
    global _is_shutting_down
    _is_shutting_down = True


def _handle_stop_signal(*signal_and_frame: object) -> None:
    if not (_interrupts_deferred or _is_shutting_down):
        begin_shutdown()
        raise KeyboardInterrupt


def _run_watchdog(wakeup_reader: socket.socket, main_thread_id: int) -> None:
    """Wait for the first signal, resend it after the interrupt delay, and force an exit after the shutdown timeout."""
    global _interrupts_deferred
    (signal_number,) = wakeup_reader.recv(1)
    stop_requested.set()
    # Print from a separate thread, because a write to standard error may block too.
    message = f"livefaces: could not shut down within {SHUTDOWN_TIMEOUT_SECONDS} s; files may be unfinished"
    Timer(SHUTDOWN_TIMEOUT_SECONDS, print_message, [message]).start()
    time.sleep(INTERRUPT_DELAY_SECONDS)
    _interrupts_deferred = False
    if sys.platform != "win32":
        signal.pthread_kill(main_thread_id, signal_number)
    time.sleep(SHUTDOWN_TIMEOUT_SECONDS - INTERRUPT_DELAY_SECONDS + 0.5)  # the extra 0.5 s lets the message print
    os._exit(1)
