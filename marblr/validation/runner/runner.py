"""Runs many seeded replicates of a task, on local cores or on a Dask cluster.

A replicate's seed depends only on the study's seed, the name of its setting and its number, so
the results do not depend on where it ran, or on what else was in the study.
"""

import copy
import os
import time
import traceback
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from marblr.support.arrays import count_at_least
from marblr.support.progress import progress_bar
from marblr.support.threads import usable_cores
from marblr.validation.runner.store import Store, fingerprint
from marblr.validation.runner.workers import LocalCores, Workers, cluster_workers, submit_here

type Task[S] = Callable[[S, np.random.SeedSequence], pd.DataFrame]

# Quick replicates travel and are stored in chunks that take about this long.
_CHUNK_SECONDS = 0.4


@dataclass(frozen=True)
class Study:
    """What a run produced, ordered by setting and then by replicate.

    Attributes:
        results: the tasks' rows, after the columns `setting` and `replicate`.
        failures: `setting`, `replicate`, `error` and `traceback` of each replicate that failed.
        resumed: how many replicates were read from the store instead of being run.
    """

    results: pd.DataFrame
    failures: pd.DataFrame
    resumed: int = 0


class Runner:
    """Where replicates run, and where they are kept.

    Args:
        workers: local processes. The default is one for each core; 1 stays in this process.
        scheduler: the address of a Dask scheduler, to use instead of local cores.
        store: a folder that keeps finished replicates, so that a study resumes. They are filed
            under a fingerprint of the task's code, the setting, the seed and marblr's source.
        progress: whether a run of more than two seconds shows a bar.
    """

    def __init__(
        self,
        workers: int | None = None,
        scheduler: str | None = None,
        store: str | os.PathLike[str] | None = None,
        progress: bool = True,
    ) -> None:
        if workers is not None and scheduler is not None:
            raise ValueError("give workers or a scheduler, not both: a cluster has its own workers")
        self._cores = LocalCores(usable_cores(workers, "workers"))
        self.scheduler = scheduler
        self.store = None if store is None else Path(store)
        self.progress = progress

    def run[S](
        self,
        task: Task[S],
        settings: Mapping[Any, S] | Iterable[S],
        *,
        replicates: int | Mapping[Any, int] = 1,
        seed: int = 0,
        label: str = "replicates",
    ) -> Study:
        """Call `task(setting, seed)` for each replicate of each setting.

        Args:
            task: returns a table, whose index is dropped. It gets its own copy of the setting.
                `replicate_number(seed)` tells it which replicate it is.
            settings: a mapping from name to setting. In a plain sequence, strings and numbers
                name themselves, and other settings are named by their position.
            replicates: how many for every setting, or for each by name.
        """
        seed = count_at_least("seed", seed, 0)
        queues = []
        for name, setting in _named(settings).items():
            count = replicates.get(name) if isinstance(replicates, Mapping) else replicates
            job = _Job(task, name, setting, seed)
            queues.append(_Queue(job, count_at_least("replicates", count, 1), self.store))
        total = sum(queue.count for queue in queues)
        waiting = sum(len(queue.waiting) for queue in queues)
        if waiting:
            with (
                self._workers(waiting) as workers,
                progress_bar(waiting, label, show=self.progress) as bar,
            ):
                for finished in _work_through(queues, workers):
                    bar.update(finished)
        return Study(_gather_results(queues), _gather_failures(queues), total - waiting)

    def _workers(self, waiting: int) -> AbstractContextManager[Workers]:
        if self.scheduler is not None:
            return cluster_workers(self.scheduler)
        if min(self._cores.count, waiting) > 1:
            return self._cores.workers()
        return nullcontext(Workers(submit_here, lambda: 1))


def replicate_number(seed: np.random.SeedSequence) -> int:
    """Which replicate, counting from 0, the runner made this seed for."""
    return int(seed.spawn_key[1])


class _Chunk(NamedTuple):
    tables: dict[int, bytes]  # pickled one by one, so that each can fail alone
    failures: list[tuple[int, str, str]]
    seconds: float


class _Job(NamedTuple):
    """All that a worker needs in order to run any replicate of one setting."""

    task: Task[Any]
    name: Hashable
    setting: object
    seed: int

    def run(self, replicates: Sequence[int]) -> _Chunk:
        tables, failures = {}, []
        # Sums depend on how they are split between threads, so every replicate gets one.
        with threadpool_limits(1):
            start = time.perf_counter()
            for replicate in replicates:
                try:
                    tables[replicate] = cloudpickle.dumps(self._run_one(replicate))
                except (Exception, SystemExit) as error:
                    failures.append(_failure(replicate, error))
        return _Chunk(tables, failures, time.perf_counter() - start)

    def _run_one(self, replicate: int) -> pd.DataFrame:
        key = (zlib.crc32(str(self.name).encode()), replicate)
        task, setting = copy.deepcopy((self.task, self.setting))
        table = task(setting, np.random.SeedSequence(self.seed, spawn_key=key))
        if not isinstance(table, pd.DataFrame):
            raise TypeError(f"the task must return a DataFrame, not {type(table).__name__}")
        if "setting" in table or "replicate" in table:
            raise ValueError("the runner adds the columns 'setting' and 'replicate' itself")
        return table


@dataclass
class _Queue:
    """One setting's replicates: those that wait, and what became of the others."""

    job: _Job
    count: int
    store: Path | None
    chunk_size: int = 1
    tables: list[pd.DataFrame] = field(default_factory=list)
    failures: list[tuple[int, str, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.kept = Store(self.store / fingerprint(tuple(self.job))) if self.store else None
        stored: set[int] = set()
        if self.kept:
            self.tables, stored = self.kept.read(self.count)
        self.waiting = deque(r for r in range(self.count) if r not in stored)

    def take(self, workers: int) -> list[int]:
        size = max(1, min(self.chunk_size, len(self.waiting) // workers))
        return [self.waiting.popleft() for _ in range(size)]

    def record(self, chunk: _Chunk) -> None:
        self.failures += chunk.failures
        if size := len(chunk.tables):
            self._keep(chunk.tables)
            # Growth is capped, as a few quick replicates say little about the rest.
            self.chunk_size = min(8 * size, int(size * _CHUNK_SECONDS / chunk.seconds))

    def _keep(self, tables: dict[int, bytes]) -> None:
        try:
            rows = _stack(list(map(cloudpickle.loads, tables.values())), "replicate", list(tables))
            if self.kept:
                self.kept.write(rows, list(tables))
            self.tables.append(rows)
        except OSError:
            raise  # a full disk is no replicate's fault
        except Exception as error:
            for replicate, table in tables.items():
                if len(tables) > 1:
                    self._keep({replicate: table})
                else:
                    self.failures.append(_failure(replicate, error))


def _failure(replicate: int, error: BaseException) -> tuple[int, str, str]:
    return replicate, f"{type(error).__name__}: {error}", traceback.format_exc()


def _work_through(queues: list[_Queue], workers: Workers) -> Iterator[int]:
    """Run all that waits, yielding the number of replicates in each chunk that finishes."""
    running: dict[Future[_Chunk], tuple[_Queue, list[int]]] = {}
    suspects, submit = [], workers.submit
    unfinished = deque(queue for queue in queues if queue.waiting)
    while unfinished or running:
        count = workers.size()
        # Calls to spare, so that a worker need not wait for its next.
        while unfinished and len(running) < 2 * count - 1:
            queue = unfinished.popleft()
            replicates = queue.take(count)
            running[submit(queue.job.run, replicates)] = queue, replicates
            if queue.waiting:
                unfinished.append(queue)
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            queue, replicates = running.pop(future)
            try:
                queue.record(future.result())
                yield len(replicates)
            except workers.death:
                suspects += [(queue, replicate) for replicate in replicates]

    # A dying worker takes innocent replicates with it, so each gets a turn on its own.
    for queue, replicate in suspects:
        try:
            queue.record(submit(queue.job.run, [replicate]).result())
        except workers.death:
            queue.failures.append((replicate, "its worker died, also when it ran alone", ""))
        yield 1


def _named[S](settings: Mapping[Any, S] | Iterable[S]) -> Mapping[Any, S]:
    if not isinstance(settings, Mapping):
        listed = [settings] if isinstance(settings, str) else list(settings)
        plain = all(isinstance(setting, str | Real) for setting in listed)
        named: dict[Any, Any] = {s if plain else i: s for i, s in enumerate(listed)}
        if len(named) < len(listed):
            raise ValueError(f"settings must be distinct, but are {listed}")
        settings = named
    if not settings:
        raise ValueError("settings is empty, so there is nothing to run")
    return settings


def _stack(tables: list[pd.DataFrame], column: str, labels: list[Any]) -> pd.DataFrame:
    """The tables one below another, after a column that holds each table's label."""
    rows = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    rows.insert(0, column, pd.Index(labels).repeat([len(table) for table in tables]))
    return rows


def _gather_results(queues: list[_Queue]) -> pd.DataFrame:
    by_name = {
        queue.job.name: pd.concat(
            sorted(queue.tables, key=lambda table: table["replicate"].iloc[:1].tolist())
        ).sort_values("replicate", kind="stable")
        for queue in queues
        if queue.tables
    }
    if not by_name:
        return pd.DataFrame(columns=["setting", "replicate"])
    return _stack(list(by_name.values()), "setting", list(by_name))


def _gather_failures(queues: list[_Queue]) -> pd.DataFrame:
    rows = [(queue.job.name, *failure) for queue in queues for failure in sorted(queue.failures)]
    return pd.DataFrame(rows, columns=["setting", "replicate", "error", "traceback"])
