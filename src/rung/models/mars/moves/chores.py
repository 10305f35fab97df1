"""What every sweep of the two guided samplers does before it turns to the terms."""

import numpy as np
from numpy.random import Generator

from rung.models.mars.moves.hyperparameters import draw_choices, draw_linear_precision, draw_rate
from rung.models.mars.moves.link import Link, move_cuts, move_noise, stretch
from rung.models.mars.state import Point, Prior, Rows, Setup, State
from rung.runtime.compiled import inner


@inner
def do_chores(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    link: Link,
    tally: np.ndarray,
) -> None:
    draw_choices(rng, prior, state, tally)
    for _ in range(min(len(state.cuts), 3)):
        move_cuts(rng, rows, prior, state, point, setup, link)
    here = move_noise(rng, rows, prior, state, point, setup, link)
    stretch(rng, rows, prior, state, point, trial, setup, link, here)
    draw_rate(rng, prior, state, point.coef)
    draw_linear_precision(rng, prior, state, point.coef)
