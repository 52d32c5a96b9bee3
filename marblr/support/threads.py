"""Runs independent jobs on threads, with one progress bar and a prompt Ctrl-C."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed

from marblr.support.arrays import count_at_least
from marblr.support.progress import progress_bar

type Tick = Callable[[int], None]


def usable_cores(cores: int | None = None, name: str = "cores") -> int:
    """`cores` if it is given, else the outermost level of OMP_NUM_THREADS, else all there are."""
    if cores is not None:
        return count_at_least(name, cores, 1)
    import joblib

    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(outermost) if outermost.isdecimal() else 0) or int(joblib.cpu_count())


def map_on_threads[Job, Result](
    work: Callable[[Job, Tick], Result],
    jobs: Sequence[Job],
    *,
    steps: int,
    label: str,
    cores: int | None,
    progress: bool,
) -> list[Result]:
    """`work(job, tick)` for each job. Each reports its `steps` through `tick`, where it is
    stopped if another job has failed or the user has interrupted."""
    stop, lock = threading.Event(), threading.Lock()
    with (
        progress_bar(steps * len(jobs), label, show=progress) as bar,
        ThreadPoolExecutor(usable_cores(cores)) as pool,
    ):

        def tick(done: int) -> None:
            if stop.is_set():
                raise CancelledError
            with lock:
                bar.update(done)

        futures = [pool.submit(work, job, tick) for job in jobs]
        try:
            for future in as_completed(futures):
                future.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]
