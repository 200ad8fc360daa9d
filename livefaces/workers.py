"""A pool of Python worker processes, for CPU-bound jobs that threads cannot parallelise because of the GIL.

`multiprocessing` is not used because it re-imports the user's main module, and because its workers keep writing files
after their parent is killed. A worker here reads pickled requests from standard input and exits when that pipe closes.
"""

import logging
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import batched, chain, islice, repeat
from queue import SimpleQueue
from threading import Event, Thread
from typing import IO, Any, NamedTuple

import cv2

from livefaces.concurrency import CPU_COUNT
from livefaces.errors import ProcessingError

# Ctrl-C signals the whole process group. Workers ignore the signal; the parent handles it and sends `STOP_REQUEST`.
WORKER_BOOTSTRAP = """
import signal, warnings
for name in "SIGINT", "SIGTERM", "SIGHUP":
    signal.signal(getattr(signal, name, signal.SIGINT), signal.SIG_IGN)
warnings.simplefilter("ignore")
from livefaces.workers import run_worker_loop
run_worker_loop()
"""
STOP_REQUEST = sentinel("STOP_REQUEST")  # asks a worker to end its current job early and keep the partial result
# The minimum seconds of work that justify starting a worker process; slightly more than its start-up time.
MIN_SECONDS_PER_WORKER = 0.7
CHUNK_SECONDS = 0.1  # the estimated duration of each chunk of items that `process_map` sends to a worker
# The maximum number of CPU cores to use. It limits memory: a worker uses 120 MB, and more for a large photo or video.
MAX_CORES = 8
# Prefixes of paths that only this process can open, such as those from a shell's pipe
PROCESS_LOCAL_PATHS = ("/dev/fd/", "/dev/stdin", "/proc/self/")

ProgressCallback = Callable[[float], object]  # a function that receives the completed fraction of a job


class _JobResult(NamedTuple):
    """The message that carries a job's return value, as distinct from progress, log records and exceptions."""

    value: Any


class WorkerCrashError(ProcessingError):
    """A worker process crashed or was killed by the operating system."""


class _PipeSender(logging.Handler):
    """A thread-safe writer of pickled messages to a pipe. As a logging handler, it forwards log records."""

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__()
        self._pipe = pipe

    def send_message(self, message: object) -> None:
        pickled_message = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with suppress(OSError, ValueError):  # the pipe is closed, which the next read from the peer detects
            self._pipe.write(pickled_message)
            self._pipe.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.send_message(record)


class Worker:
    """The parent's handle to a worker process. One thread runs its jobs; another may call `request_stop` or `close`."""

    def __init__(self) -> None:
        # The -P flag and the parent's `sys.path` make the worker import exactly the same code as the parent.
        worker_environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
            "OPENBLAS_NUM_THREADS": "1",
        }
        worker_command = [sys.executable, "-P", "-c", WORKER_BOOTSTRAP]
        self._process = subprocess.Popen(
            worker_command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=worker_environment
        )
        assert self._process.stdin and self._process.stdout
        self._request_sender = _PipeSender(self._process.stdin)
        self._response_pipe = self._process.stdout
        self.is_ready = False

    def load_function(self, pickled_function: bytes) -> None:
        """Send `pickled_function` to the worker, and wait until the worker is ready for jobs.

        The function is called with a job, a `ProgressCallback` and a stop `Event`.
        """
        self._request_sender.send_message(pickled_function)
        self.is_ready = self._receive_response()

    def run_job(self, job: object, on_progress: ProgressCallback = lambda fraction: None) -> Any:
        """Run `job` in the worker and return its result, forwarding progress, log records and any exception."""
        self._request_sender.send_message(job)
        while not isinstance(response := self._receive_response(), _JobResult):
            if isinstance(response, Exception):
                raise response
            if isinstance(response, logging.LogRecord):
                logging.getLogger(response.name).log(response.levelno, response.getMessage())
            else:
                on_progress(response)
        return response.value

    def request_stop(self) -> None:
        """Ask the current job to end early and cleanly. A worker that is not ready has no job, so it is killed."""
        if self.is_ready:
            self._request_sender.send_message(STOP_REQUEST)
        else:
            self._process.kill()

    def close(self) -> None:
        """Kill the worker process, close its pipes and wait for it to exit."""
        with suppress(OSError), self._process:
            self._process.kill()
        self._process.wait()

    def _receive_response(self) -> Any:
        try:
            return pickle.load(self._response_pipe)
        except EOFError, pickle.UnpicklingError:
            raise WorkerCrashError("the process that read it ended abruptly, perhaps for lack of memory") from None


class WorkerPool[T, R](ThreadPoolExecutor):
    """An executor with one thread per core, whose tasks call `run_job` to run `function` in a worker or in-process.

    Exiting the context asks the running jobs to stop, and waits for them.
    """

    def __init__(self, function: Callable[[T, ProgressCallback, Event], R], workers: int) -> None:
        """Start up to `workers` processes. The remaining cores, always at least one, run jobs in this process."""
        core_count = min(CPU_COUNT, MAX_CORES)
        super().__init__(core_count)
        self._function = function
        self._stop_event = Event()
        # Pickle now, before an in-process job populates the function's lazily computed attributes.
        self._pickled_function = pickle.dumps(function) if workers > 0 else b""
        self._workers: list[Worker] = []
        with suppress(OSError):  # starting a process can fail, for example where Python is embedded
            while len(self._workers) < min(workers, core_count - 1):
                self._workers.append(Worker())
        # The queue holds one slot per CPU core: a `Worker`, or None to run the job in the parent process.
        self._idle_slots: SimpleQueue[Worker | None] = SimpleQueue()
        for worker_slot in islice(chain([None], self._workers, repeat(None)), core_count):
            self._idle_slots.put(worker_slot)

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        self._stop_event.set()
        for worker in self._workers:
            worker.request_stop()
        self.shutdown()
        for worker in self._workers:
            worker.close()

    def run_job(self, job: T, on_progress: ProgressCallback = lambda fraction: None) -> R:
        """Run `job` on the next idle core, in a worker or in this process, and return its result.

        Raise `WorkerCrashError` if the worker dies during the job. That core's later jobs run in this process.
        """
        worker = self._idle_slots.get()
        try:
            if worker and not worker.is_ready:
                with suppress(WorkerCrashError):
                    worker.load_function(self._pickled_function)
            if worker and worker.is_ready:
                return worker.run_job(job, on_progress)
            return self._function(job, on_progress, self._stop_event)
        except WorkerCrashError:
            worker = None
            raise
        finally:
            self._idle_slots.put(worker)


def process_map[T, R](function: Callable[[T], R], items: Sequence[T], seconds_per_item: float) -> Generator[R]:
    """Map `function` over `items` in order, using worker processes if `seconds_per_item` implies enough work.

    A chunk of items whose worker crashes is retried in this process.
    """
    worker_count = int(len(items) * seconds_per_item / MIN_SECONDS_PER_WORKER) - 1
    chunk_size = max(round(CHUNK_SECONDS / seconds_per_item), 1) if worker_count > 0 else 1
    chunks = batched(items, chunk_size, strict=False)

    def run_chunk(chunk: Sequence[T]) -> list[R]:
        with suppress(WorkerCrashError):
            return pool.run_job(chunk)
        return _map_chunk(function, chunk)

    with WorkerPool[Sequence[T], list[R]](partial(_map_chunk, function), worker_count) as pool:
        yield from chain.from_iterable(pool.map(run_chunk, chunks, buffersize=2 * CPU_COUNT))


def _map_chunk[T, R](function: Callable[[T], R], chunk: Sequence[T], *unused_arguments: object) -> list[R]:
    return [function(item) for item in chunk]


def run_worker_loop() -> None:
    """Run the main loop of a worker process: load the function, then run jobs until the parent closes the pipe."""
    # Move the pipes off the standard streams. Otherwise a library's print would corrupt the responses, and on Windows
    # importing a compiled module would hang while another thread blocks on standard input.
    request_pipe = os.fdopen(os.dup(0), "rb")
    response_sender = _PipeSender(os.fdopen(os.dup(1), "wb"))
    for file_descriptor in 0, 1:
        os.dup2(os.open(os.devnull, os.O_RDWR), file_descriptor)
    logging.getLogger("livefaces").addHandler(response_sender)
    cv2.setNumThreads(1)

    request_queue = SimpleQueue[Any]()
    stop_event = Event()
    Thread(target=_read_requests, args=(request_pipe, request_queue, stop_event), daemon=True).start()
    job_function = pickle.loads(request_queue.get())
    response_sender.send_message(True)  # tells the parent that the worker is ready for jobs
    while True:
        try:
            job_result = job_function(request_queue.get(), response_sender.send_message, stop_event)
            response_sender.send_message(_JobResult(job_result))
            del job_result  # free the job's result before waiting for the next job
        except Exception as error:
            error.add_note(traceback.format_exc())
            response_sender.send_message(error)


def _read_requests(request_pipe: IO[bytes], requests: SimpleQueue[Any], stop_event: Event) -> None:
    """Copy messages from `request_pipe` to the `requests` queue, and exit the process when the pipe closes."""
    try:
        while True:
            request = pickle.load(request_pipe)
            if request is STOP_REQUEST:
                stop_event.set()
            else:
                requests.put(request)
    finally:
        os._exit(0)  # exit without clean-up, because a new livefaces run may already be writing this worker's files
