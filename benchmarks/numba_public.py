"""A MARS fit of a fixed length, compiled afresh with and without Numba's internals."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import datasets, runner
from benchmarks.runner import Job, Result

WAYS = {"internals": "pass", "public": "numba.__version__ = '0.999.0'"}
N_DRAWS = 400
_FITS = """import json, time, numba, pandas
{way}
import rung
table = pandas.read_pickle("table.pkl")
model = rung.MARSClassifier(n_warmup={n_draws} // 4, n_draws={n_draws}, random_state=0, n_jobs=1)
times = []
for _ in range(4):
    start = time.process_time()
    model.fit(table.drop(columns="y"), table["y"])
    times.append(time.process_time() - start)
fit = sorted(times[1:])[1]
print(json.dumps({{"compile_s": times[0] - fit, "fit_s": fit}}))
"""


def work(data: Path, job: Job) -> Result:
    split = datasets.friedman()
    program = _FITS.format(way=WAYS[job.model], n_draws=N_DRAWS)
    command = [sys.executable, "-W", "ignore", "-c", program]
    with tempfile.TemporaryDirectory() as folder:
        split.x_train.assign(y=split.y_train).to_pickle(f"{folder}/table.pkl")
        env = runner.with_kernel_cache(folder)
        return json.loads(subprocess.check_output(command, cwd=folder, env=env))
