"""Thread utilities with bounded queues. An exception in a worker thread is re-raised in the calling thread."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, count, islice, takewhile
from threading import Condition, Event, Lock, get_ident

CPU_COUNT = os.process_cpu_count() or 1  # counts only the CPUs in this process's affinity mask
# Size of the `thread_map` pool. Its jobs are short, so more threads would mostly wait for the GIL.
SHARED_POOL_THREAD_COUNT = min(CPU_COUNT, 3)

_shared_pool = ThreadPoolExecutor(SHARED_POOL_THREAD_COUNT)  # threads start on first use


def thread_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterable[R]:
    """Map `function` over `items` on a shared, persistent thread pool, so that thread-local state is reused."""
    return _shared_pool.map(function, items, buffersize=SHARED_POOL_THREAD_COUNT + 1)


def prefetch_map[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int, stop: Event | None = None
) -> Generator[R]:
    """Map `function` over `items` on `thread_count` threads, at most two items per thread ahead of the consumer.

    `stop` is set when the generator finishes or is closed, so that long-running calls can return early.
    """
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield from pool.map(function, items, buffersize=2 * thread_count)
    finally:
        if stop:
            stop.set()
        pool.shutdown(cancel_futures=True)


def read_ahead[T](items: Iterable[T], batch_size: int = 4) -> Generator[T]:
    """Yield `items`, which a background thread produces in batches of `batch_size` to reduce context switches."""
    iterator = iter(items)

    def read_batch(batch_index: int) -> list[T]:
        return list(islice(iterator, batch_size))

    with closing(prefetch_map(read_batch, count(), thread_count=1)) as batches:
        yield from chain.from_iterable(takewhile(bool, batches))


class SerialExecutor(ThreadPoolExecutor):
    """An executor that runs jobs in order on one background thread, with at most `backlog` unfinished jobs."""

    def __init__(self, backlog: int) -> None:
        super().__init__(1)
        self._max_pending = backlog
        self._pending_futures: deque[Future[None]] = deque()

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()
        self._collect_results(max_pending=0)

    @property
    def is_full(self) -> bool:
        """Whether `enqueue_job` would block."""
        self._collect_results(self._max_pending)
        return len(self._pending_futures) >= self._max_pending

    def enqueue_job(self, job: Callable[[], None]) -> None:
        """Submit `job`, blocking while the queue is full. Re-raise the exception of any earlier job that failed."""
        self._collect_results(self._max_pending - 1)
        self._pending_futures.append(self.submit(job))

    def _collect_results(self, max_pending: int) -> None:
        """Remove finished jobs, re-raising their exceptions, and wait until at most `max_pending` jobs remain."""
        futures = self._pending_futures
        while futures and (len(futures) > max_pending or futures[0].done()):
            futures.popleft().result()


class WeightedSemaphore:
    """A reentrant semaphore that limits the total weight held by all threads to `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._available_weight = capacity
        self._admission_lock = Lock()  # admits one waiter at a time, so that small requests cannot starve a large one
        self._release_condition = Condition()
        self._holder_thread_ids: set[int] = set()

    @contextmanager
    def acquire(self, weight: int) -> Iterator[None]:
        """Block until `weight` units are free, and hold them. A `weight` above the capacity gets exclusive access."""
        thread_id = get_ident()
        weight = min(weight, self._capacity)
        if thread_id in self._holder_thread_ids:  # this thread already holds the semaphore, so waiting would deadlock
            yield
            return
        with self._admission_lock, self._release_condition:
            self._release_condition.wait_for(lambda: self._available_weight >= weight)
            self._available_weight -= weight
            self._holder_thread_ids.add(thread_id)
        try:
            yield
        finally:
            with self._release_condition:
                self._available_weight += weight
                self._holder_thread_ids.remove(thread_id)
                self._release_condition.notify()
