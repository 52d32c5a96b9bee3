"""The three places where the runner's work can be done."""

import signal
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
from joblib.externals import loky

from marblr.validation.runner.store import source_digest

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Workers(NamedTuple):
    submit: Callable[..., Future[Any]]  # as any `Executor` has
    size: Callable[[], int]  # a cluster's may change during a run
    death: type[Exception] = BrokenProcessPool  # what a call raises if its worker died


def submit_here[T](function: Callable[..., T], *arguments: object) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(function(*arguments))
    return future


class LocalCores:
    """Processes that stay for a few idle seconds, so that the next study finds them warm."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool: Any = None

    def submit(self, function: Callable[..., Any], *arguments: object) -> Any:
        if self._pool is not None:
            with suppress(BrokenProcessPool):
                return self._pool.submit(function, *arguments)
        # Ctrl-C reaches every process of the terminal, and only the parent should answer it.
        deaf = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        self._pool = loky.ProcessPoolExecutor(self.count, timeout=10, env=_ONE_THREAD, **deaf)
        return self._pool.submit(function, *arguments)

    @contextmanager
    def workers(self) -> Iterator[Workers]:
        try:
            yield Workers(self.submit, lambda: self.count)
        except BaseException:
            if self._pool is not None:
                self._pool.shutdown(kill_workers=True)
                self._pool = None
            raise


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    """A Dask cluster, which itself moves the work of a lost worker to the others."""
    try:
        from distributed import Client, KilledWorker

        client = Client(address, timeout=10, set_as_default=False)
    except ImportError:
        raise ValueError("a scheduler needs Dask: pip install 'marblr[cluster]'") from None
    except OSError:
        raise ValueError(f"no Dask scheduler answers at {address}") from None
    try:
        digests = client.run(source_digest, on_error="return")
        if odd := [worker for worker, digest in digests.items() if digest != source_digest()]:
            raise ValueError(f"the worker at {odd[0]} does not have this version of marblr")
        # Sent as bytes, since a task that a worker cannot load would bring the worker down.
        send = partial(client.get_executor(pure=False).submit, _load_and_call)
        yield Workers(
            lambda *call: send(cloudpickle.dumps(call)),
            lambda: max(1, sum(client.nthreads().values())),
            KilledWorker,
        )
    except CancelledError:
        raise ConnectionError(f"lost the Dask scheduler at {address}") from None
    finally:
        client.close()


def _load_and_call(call: bytes) -> object:
    function, *arguments = cloudpickle.loads(call)
    return function(*arguments)
