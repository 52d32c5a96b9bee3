"""The package under the settings and limits of other people's machines."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import pytest

import marblr as mb
from marblr.support import memory
from marblr.support.threads import usable_cores

SMALL_KERNEL = (
    "from marblr.inference.logistic.exact.likelihood import Rows;"
    "from marblr.inference.logistic.exact.samplers.terms import fit_sites; import numpy as np;"
    "one = np.ones(1); rows = Rows(one[None], one, one, one, 0.0, True);"
    "print(fit_sites(np.zeros((1, 1)), rows)[0][0])"
)


def python(code, cwd=None, **variables):
    options = {"cwd": cwd, "env": os.environ | variables, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-c", code], check=False, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_every_kernel_runs_uncompiled_and_gives_the_same_answers():
    code = """
import numpy as np, marblr as mb
model, stream = mb.MarBLR([0, 1], np.diag([4, 1]), 0.2), mb.simulate_scores(4, [6, 1, 1, 3], seed=0)
online, reviser = mb.changepoints.ChangepointFilter(mb.changepoints.default_model(9)), mb.Reviser()
for *batch, _ in stream.batches.each():
    reviser.update(*batch)
print(
    *(mb.run_filter(model, stream, m)["risk"].values[-1] for m in ("mixture", "paper")),
    mb.run_filter(mb.BLR([0], [[1]]), mb.Stream([[1]], [1]), "grid")["theta_mean"].item(),
    reviser.predict([1, 0.5])[0],
    [online.update(y).log_score for y in (0.1, 0.3, 2.0)][-1],
    mb.detect_changes([0, 0.1, 0, 5, 5.1, 5]).filtered.smoothed_change_prob[3],
    mb.sample(model, stream, 3, 1, 0, "gibbs", warmup=2)["posterior"]["theta"].values.sum(),
)
mb.sample(model, stream, 3, 1, seed=0, warmup=2)
mb.run_filter(model, stream, "smc", particles=16, runs=2)
"""
    plain, compiled = (python(code, NUMBA_DISABLE_JIT=flag) for flag in "10")
    assert not plain.stderr
    expected = list(map(float, compiled.stdout.split()))
    assert list(map(float, plain.stdout.split())) == pytest.approx(expected, rel=1e-6)


def test_the_cache_notices_an_edit_to_an_imported_constant(tmp_path):
    package = shutil.copytree(Path(mb.__file__).parent, tmp_path / "marblr")
    (package / "relay.py").write_text("from marblr import limits as at\nLIMIT = at.LIMIT\n")
    (package / "user.py").write_text(
        "from marblr.relay import LIMIT\nfrom marblr.support.compiled import kernel\n"
        "@kernel\ndef limit(): return LIMIT\n"
    )
    code = "from marblr.user import limit; print(limit(), len(limit.stats.cache_hits))"
    for value, expected in ((1, "1 0"), (1, "1 1"), (22, "22 0")):
        (package / "limits.py").write_text(f"LIMIT = {value}")
        assert python(code, tmp_path, NUMBA_CACHE_DIR="cache").stdout.strip() == expected


def test_with_no_writable_cache_it_runs_and_says_so_once(tmp_path):
    (tmp_path / "file").touch()
    done = python(SMALL_KERNEL, NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"))
    assert done.stdout == "0.25\n"
    (line,) = done.stderr.splitlines()
    assert "NUMBA_CACHE_DIR" in line


def test_the_printed_filter_needs_no_compiler():
    python("import sys, marblr as mb; mb.filters.Printed; sys.exit('numba' in sys.modules)")


@pytest.mark.parametrize(("value", "cores"), [("3,1", 3), (" 5", 5), ("", 0), ("0", 0), ("all", 0)])
def test_any_omp_num_threads_will_do(monkeypatch, value, cores):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert usable_cores() == (cores or joblib.cpu_count())


def test_a_terminal_without_greek_letters_stops_nothing():
    code = "from marblr.cli.main import main; main(['compare', '--help'])"
    assert "?-divergence" in python(code, PYTHONIOENCODING="ascii", COLUMNS="200").stdout


def test_the_memory_guard_heeds_ulimit():
    code = """
import psutil, resource
from marblr.support.memory import free_memory
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, -1))
print(free_memory())
"""
    assert int(python(code).stdout) == pytest.approx(1e8, rel=0.1)


@pytest.mark.parametrize("controller", ["", "memory"])
def test_the_memory_guard_heeds_a_container_above_its_own(tmp_path, monkeypatch, controller):
    limit, use, spare = memory._GROUP_FILES[controller]
    (tmp_path / "own").write_text(f"3:cpu:/\n0:{controller}:/job/step\n")
    for group, allowed in (("job", "90000000"), ("job/step", "max")):
        (folder := tmp_path / controller / group).mkdir(parents=True)
        for name, text in {limit: allowed, use: "50000000", "memory.stat": f"{spare} 7\n"}.items():
            (folder / name).write_text(text)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.free_memory() == 40_000_007
    with pytest.raises(ValueError, match="is free"):
        memory.require_memory(3e7, "this", "do less")
