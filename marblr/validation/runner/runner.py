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
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from marblr.support.arrays import count_at_least
from marblr.support.progress import progress_bar
from marblr.validation.runner.store import Store, fingerprint
from marblr.validation.runner.workers import Cluster, LocalCores, Pool, ThisProcess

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
        self._cores = LocalCores(None if workers is None else count_at_least("workers", workers, 1))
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
                self._pool(waiting) as pool,
                progress_bar(waiting, label, show=self.progress) as bar,
            ):
                for finished in _work_through(queues, pool):
                    bar.update(finished)
        return Study(_gather_results(queues), _gather_failures(queues), total - waiting)

    def _pool(self, waiting: int) -> Pool:
        if self.scheduler is not None:
            return Cluster(self.scheduler)
        return self._cores if min(self._cores.size(), waiting) > 1 else ThisProcess()


def replicate_number(seed: np.random.SeedSequence) -> int:
    """Which replicate, counting from 0, the runner made this seed for."""
    return int(seed.spawn_key[1])


class _Chunk(NamedTuple):
    rows: pd.DataFrame
    succeeded: list[int]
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
                    tables[replicate] = self._run_one(replicate)
                except (Exception, SystemExit) as error:
                    summary = f"{type(error).__name__}: {error}"
                    failures.append((replicate, summary, traceback.format_exc()))
        rows = _stack(list(tables.values()), "replicate", list(tables))
        return _Chunk(rows, list(tables), failures, time.perf_counter() - start)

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
        if chunk.succeeded:
            self.tables.append(chunk.rows)
            if self.kept:
                self.kept.write(chunk.rows, chunk.succeeded)
            # Growth is capped, as a few quick replicates say little about the rest.
            size = len(chunk.succeeded)
            self.chunk_size = min(8 * size, int(size * _CHUNK_SECONDS / chunk.seconds))
        self.failures += chunk.failures


def _work_through(queues: list[_Queue], pool: Pool) -> Iterator[int]:
    """Run all that waits, yielding the number of replicates in each chunk that finishes."""
    running: dict[Future[_Chunk], tuple[_Queue, list[int]]] = {}
    suspects = []
    unfinished = deque(queue for queue in queues if queue.waiting)
    while unfinished or running:
        workers = pool.size()
        while unfinished and len(running) < workers * pool.depth:
            queue = unfinished.popleft()
            replicates = queue.take(workers)
            running[pool.submit(queue.job.run, replicates)] = queue, replicates
            if queue.waiting:
                unfinished.append(queue)
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            queue, replicates = running.pop(future)
            if chunk := pool.result(future):
                queue.record(chunk)
                yield len(replicates)
            else:
                suspects += [(queue, replicate) for replicate in replicates]

    # A dying worker takes innocent replicates with it, so each gets a turn on its own.
    for queue, replicate in suspects:
        if chunk := pool.result(pool.submit(queue.job.run, [replicate])):
            queue.record(chunk)
        else:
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
