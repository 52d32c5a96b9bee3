import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from functools import partial

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from marblr.validation.runner.runner import Runner, replicate_number

# Workers cannot import this file, just as they cannot import a notebook.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


@dataclass
class Normal:
    mean: float

    def draw(self, rng):
        self.mean += 1  # a careless task, which must not affect the next replicate
        return rng.normal(self.mean, size=2)


def draw(setting, seed):
    return pd.DataFrame({"value": setting.draw(np.random.default_rng(seed)), "kind": ["a", "b"]})


SETTINGS = {"low": Normal(0), "high": Normal(10)}


def run(task=draw, settings=SETTINGS, replicates=20, seed=0, workers=1, **options):
    runner = Runner(workers, progress=False, **options)
    return runner.run(task, settings, replicates=replicates, seed=seed)


def test_results_do_not_depend_on_workers_or_on_other_settings():
    alone = run().results
    assert_frame_equal(run(workers=2).results, alone, check_exact=True)
    assert list(alone.columns) == ["setting", "replicate", "value", "kind"]
    assert alone["value"].nunique() == 80
    high = run(settings={"high": Normal(10)}, replicates={"high": 5}).results
    assert high["value"].tolist() == alone["value"][40:50].tolist()


def test_a_stored_study_resumes_grows_and_shrinks(tmp_path):
    assert run(replicates=7, store=tmp_path).resumed == 0
    grown = run(store=tmp_path)
    assert grown.resumed == 14
    assert_frame_equal(grown.results, run().results, check_exact=True)
    assert_frame_equal(run(replicates=3, store=tmp_path).results, run(replicates=3).results)


def test_a_damaged_file_is_run_again(tmp_path):
    whole = run(store=tmp_path)
    next(tmp_path.glob("*/from-0-*")).write_bytes(b"PAR1")
    again = run(store=tmp_path)
    assert again.resumed == 39
    assert_frame_equal(again.results, whole.results)


def test_the_store_never_mixes_settings_seeds_or_code(tmp_path):
    def defined(source):
        namespace = {"__name__": "__main__", "pd": pd}
        exec(source, namespace)
        return namespace["task"]

    source = (
        "SCALE = 2\n"
        "class Model:\n"
        "    def value(self): return SCALE * 3\n"
        "def task(setting, seed): return pd.DataFrame({'value': [Model().value()]})"
    )
    stored = partial(run, replicates=2, store=tmp_path)
    stored()
    assert stored(seed=1).resumed == 0
    assert stored(settings={"low": Normal(0), "high": Normal(11)}).resumed == 2
    assert [stored(defined(source)).resumed for _ in range(2)] == [0, 4]
    assert set(stored(defined(source.replace("* 3", "* 4"))).results["value"]) == {8}
    assert set(stored(defined(source.replace("= 2", "= 5"))).results["value"]) == {15}


def test_failures_are_reported_and_tried_again(tmp_path):
    def fragile(setting, seed):
        return pd.DataFrame({"value": [1 / (replicate_number(seed) - 2)]})

    for resumed in (0, 3):
        study = run(fragile, ["only"], replicates=4, store=tmp_path)
        assert study.resumed == resumed
        assert study.results["replicate"].tolist() == [0, 1, 3]
        (failure,) = study.failures.itertuples()
        assert (failure.setting, failure.replicate) == ("only", 2)
        assert failure.error.startswith("ZeroDivisionError")
        assert "fragile" in failure.traceback


def awkward(setting, seed):
    """Replicate 1 cannot be pickled, 2 mixes types in a column, and 4 differs from the others."""
    values = {1: [threading.Lock()], 2: [1, "one"], 4: ["four"]}
    return pd.DataFrame({"value": values.get(replicate_number(seed), [0])})


@pytest.mark.parametrize("workers", [1, 2])
def test_a_result_that_cannot_travel_or_be_stored_is_one_failure(tmp_path, workers):
    study = partial(run, awkward, ["only"], replicates=12, workers=workers)
    assert study().failures["replicate"].tolist() == [1]
    for resumed in (0, 10):
        stored = study(store=tmp_path)
        assert (stored.failures["replicate"].tolist(), stored.resumed) == ([1, 2], resumed)
        assert stored.results["value"].tolist() == [0, 0, "four"] + [0] * 7


def test_a_replicate_that_kills_its_worker_is_the_only_one_lost():
    def fatal(setting, seed):
        if replicate_number(seed) == 5:
            os._exit(1)
        return pd.DataFrame({"value": [0]})

    study = run(fatal, ["only"], replicates=6, workers=2)
    assert study.failures["replicate"].tolist() == [5]
    assert study.results["replicate"].tolist() == [0, 1, 2, 3, 4]


def test_ctrl_c_keeps_finished_replicates_for_another_process(tmp_path):
    script = tmp_path / "study.py"
    script.write_text(
        "import sys, time, pandas as pd\n"
        "from marblr.validation.runner.runner import Runner, replicate_number\n"
        "def task(setting, seed):\n"
        "    time.sleep(600 * (replicate_number(seed) > 0))\n"
        "    return pd.DataFrame({'in a set': [setting in {'a', 'b', 'c'}]})\n"
        "print(Runner(2, store='kept').run(task, ['a'], replicates=int(sys.argv[1])).resumed)\n"
    )
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script, "4"], **options) as study:
        while study.poll() is None and not list(tmp_path.glob("kept/*/from-*")):
            time.sleep(0.05)
        study.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in study.communicate(timeout=120)[1]
    assert subprocess.run([sys.executable, script, "1"], **options).stdout == "1\n"


def test_a_cluster_that_loses_a_worker_gives_the_same_results(tmp_path):
    distributed = pytest.importorskip("distributed")
    started = tmp_path / "started"

    def stall_once(setting, seed):
        if setting.mean == 10 and replicate_number(seed) == 9 and not started.exists():
            started.with_suffix(".new").write_text(str(os.getpid()))
            started.with_suffix(".new").rename(started)
            time.sleep(600)
        return draw(setting, seed)

    def kill_the_stalled_worker():
        while not started.exists():
            time.sleep(0.05)
        os.kill(int(started.read_text()), signal.SIGKILL)

    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    ) as cluster:
        threading.Thread(target=kill_the_stalled_worker, daemon=True).start()
        study = run(stall_once, workers=None, scheduler=cluster.scheduler_address)
        odd = run(
            awkward, ["only"], replicates=3, workers=None, scheduler=cluster.scheduler_address
        )
    assert odd.failures["replicate"].tolist() == [1]
    assert started.exists()
    assert study.failures.empty
    assert_frame_equal(study.results, run().results, check_exact=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicates": 0}, "replicates must be"),
        ({"workers": 0}, "workers must be"),
        ({"seed": -1}, "seed must be"),
        ({"settings": []}, "nothing to run"),
        ({"settings": [1, 1]}, "distinct"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)
