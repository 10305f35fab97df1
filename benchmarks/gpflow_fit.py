"""GPflow's ordinal model, trained until its test log loss comes near a goal. Prints JSON.

GPflow needs older libraries than Rung does, so this script runs in an environment of its own:
python gpflow_fit.py SPLIT.npz GOAL
"""

import json
import sys
import time

import gpflow
import numpy as np
import tensorflow as tf

if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    split, goal = np.load(sys.argv[1]), float(sys.argv[2])
    x, y = split["x_train"], split["y_train"][:, None] * 1.0
    test = (split["x_test"], split["y_test"][:, None] * 1.0)
    edges = np.arange(y.max()) - (y.max() - 1) / 2
    kernel = gpflow.kernels.SquaredExponential(lengthscales=np.sqrt(x.shape[1]))
    model = gpflow.models.VGP((x, y), kernel, gpflow.likelihoods.Ordinal(edges))
    progress = {"seconds": 0.0, "log_loss": np.inf, "since": None}

    def watch(step, *_):
        """Counts only training time, from the end of the first step, which compiles."""
        if progress["since"] is not None:
            progress["seconds"] += time.process_time() - progress["since"]
        if step % 5 == 0:
            progress["log_loss"] = -float(np.mean(model.predict_log_density(test)))
        if progress["log_loss"] <= goal:
            raise StopIteration
        progress["since"] = time.process_time()

    gpflow.optimizers.Scipy().minimize(
        model.training_loss,
        model.trainable_variables,
        step_callback=watch,
        options={"maxiter": 1000},
    )
    print(json.dumps({name: progress[name] for name in ("seconds", "log_loss")}))
