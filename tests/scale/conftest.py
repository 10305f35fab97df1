import os
import signal
import threading
import time
from contextlib import contextmanager

import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback. A worker that dies is started again."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture
def losing_a_worker(cluster, client):
    """Within it, a worker is killed while it has a task, once `after` tasks have been given out."""

    @contextmanager
    def losing(after):
        killed, over, scheduler = [], threading.Event(), cluster.scheduler
        pids, first = client.run(os.getpid), scheduler.n_tasks

        def watch():
            while not (killed or over.is_set()):
                busy = [name for name, w in list(scheduler.workers.items()) if w.processing]
                if busy and scheduler.n_tasks >= first + after:
                    os.kill(pids[busy[0]], signal.SIGKILL)
                    killed.append(busy[0])
                time.sleep(0.002)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()
        assert killed and killed[0] not in scheduler.workers, "no worker was lost during the fit"

    return losing
