"""Work that is spread over a cluster gives what one machine gives, to the last bit."""

import os
import socket

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream

import rung
from rung.cli import main
from rung.inference import chains
from rung.runtime import cluster as on_cluster
from tests.support import ORDER, SHORT_RUNS, graded_table, make

X, Y = graded_table()
pytestmark = SHORT_RUNS


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize(
    ("name", "n_tasks"),
    [
        ("mars", 4),
        ("ordinal-mars", 4),
        ("hme-rbf", 3),
        ("hme-mcmc", 5),
        ("hme-mars", 5),
        ("stack", 3),
    ],
)
def test_chains_gates_and_members(client, name, n_tasks):
    alone = make(name, ORDER).fit(X, Y)
    with get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
        spread = make(name, ORDER).fit(X, Y)
    assert sum("call" in str(task["key"]) for task in stream.data) >= n_tasks
    np.testing.assert_array_equal(spread.sample_proba(X), alone.sample_proba(X))
    assert spread.diagnostics_ == alone.diagnostics_


def test_folds(client):
    def scores():
        return rung.compare(X, Y, order=ORDER, models=["linear", "gp"]).drop(columns="seconds")

    with get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
        spread = scores()
    assert sum("call" in str(task["key"]) for task in stream.data) == 10
    pd.testing.assert_frame_equal(spread, scores(), check_exact=True)


def test_a_worker_lost_among_the_chains(losing_a_worker, monkeypatch):
    monkeypatch.setattr(chains, "_CLUSTER_SECONDS", 0.02)
    model = rung.OrdinalMARS(order=ORDER, random_state=0)
    with losing_a_worker(after=6), joblib.parallel_config(backend="dask"):
        draws = model.fit(X, Y).sample_proba(X)
    np.testing.assert_array_equal(draws, model.fit(X, Y).sample_proba(X))


@pytest.mark.slow
@pytest.mark.libraries
def test_max_seconds_stops_chains_on_a_cluster(client):
    model = rung.MARSClassifier(n_warmup=10**8, max_seconds=0.3)
    with (
        joblib.parallel_config(backend="dask"),
        pytest.warns(rung.RungWarning, match="max_seconds"),
    ):
        model.fit(X, Y)


def test_work_runs_in_other_processes_and_errors_come_back(client):
    def fail(_):
        raise rung.RungError("from afar")

    with joblib.parallel_config(backend="dask"):
        pids = on_cluster.spread(lambda _: os.getpid(), range(4), 1, "")
        with pytest.raises(rung.RungError, match="from afar"):
            on_cluster.spread(fail, range(4), 1, "")
    assert os.getpid() not in pids and on_cluster.active_client() is None


def test_the_scheduler_flag(cluster, client, tmp_path, capsys, monkeypatch):
    X.assign(grade=Y).to_csv(tmp_path / "t.csv", index=False)

    def fit(name, *more):
        line = f"fit {tmp_path}/t.csv --target grade --order low,mid,high --model hme --out"
        with pytest.raises(SystemExit) as exit:
            main([*line.split(), str(tmp_path / name), *more])
        return exit.value.code

    before = cluster.scheduler.n_tasks
    assert fit("a") == fit("b", "--scheduler", cluster.scheduler_address) == 0
    assert cluster.scheduler.n_tasks > before
    a, b = (rung.load(tmp_path / name).predict_proba(X) for name in "ab")
    np.testing.assert_array_equal(a, b)
    monkeypatch.setattr(on_cluster, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert fit("c", "--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}") == 2
    assert "Cannot reach a Dask scheduler" in capsys.readouterr().err
