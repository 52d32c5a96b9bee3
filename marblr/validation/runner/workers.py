"""The three places where the runner's work can be done, behind one interface."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any, Self, cast

from joblib import cpu_count
from joblib.externals import loky

from marblr.validation.runner.store import source_digest

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Pool(ABC):
    """Workers. Leaving the `with` block by an exception stops whatever they are doing."""

    depth = 2  # calls handed out for each worker, so that none waits for its next
    deaths: tuple[type[Exception], ...] = ()

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def submit[T](self, function: Callable[..., T], *arguments: object) -> Future[T]: ...

    @abstractmethod
    def __exit__(self, error: type[BaseException] | None, *_: object) -> None: ...

    def __enter__(self) -> Self:
        return self

    def result[T](self, future: Future[T]) -> T | None:
        """What the call returned, or None if its worker died."""
        try:
            return future.result()
        except self.deaths:
            return None


class ThisProcess(Pool):
    depth = 1

    def size(self) -> int:
        return 1

    def submit[T](self, function: Callable[..., T], *arguments: object) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(function(*arguments))
        return future

    def __exit__(self, *_: object) -> None:
        pass


class LocalCores(Pool):
    """Processes that stay for a few idle seconds, so that the next study finds them warm."""

    deaths = (BrokenProcessPool,)

    def __init__(self, workers: int | None) -> None:
        self._workers: int = workers or cpu_count()
        self._executor: Any = None

    def size(self) -> int:
        return self._workers

    def submit[T](self, function: Callable[..., T], *arguments: object) -> Future[T]:
        if self._executor is not None:
            with suppress(BrokenProcessPool):
                return cast(Future[T], self._executor.submit(function, *arguments))
        # Ctrl-C reaches every process of the terminal, and only the parent should answer it.
        self._executor = loky.ProcessPoolExecutor(
            self._workers,
            timeout=10,
            env=_ONE_THREAD,
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),
        )
        return cast(Future[T], self._executor.submit(function, *arguments))

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error and self._executor is not None:
            self._executor.shutdown(kill_workers=True)
            self._executor = None


class Cluster(Pool):
    """A Dask cluster, which itself moves the work of a lost worker to the others."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client, KilledWorker
        except ImportError:
            raise ValueError("a scheduler needs Dask: pip install 'marblr[cluster]'") from None
        self.deaths = (KilledWorker,)
        self._address = address
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except OSError:
            raise ValueError(f"no Dask scheduler answers at {address}") from None
        digests = self._client.run(source_digest, on_error="return")
        if odd := [worker for worker, digest in digests.items() if digest != source_digest()]:
            self._client.close()
            raise ValueError(f"the worker at {odd[0]} does not have this version of marblr")
        self._executor = self._client.get_executor(pure=False)

    def size(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def submit[T](self, function: Callable[..., T], *arguments: object) -> Future[T]:
        return cast(Future[T], self._executor.submit(function, *arguments))

    def result[T](self, future: Future[T]) -> T | None:
        try:
            return super().result(future)
        except CancelledError:
            raise ConnectionError(f"lost the Dask scheduler at {self._address}") from None

    def __exit__(self, *_: object) -> None:
        self._client.close()
