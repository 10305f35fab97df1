"""Showing progress reads a chain while it runs, and must not change its draws."""

import numpy as np
import pytest

from rung.models.mars.chain import SAMPLERS
from rung.models.mars.sampler import Sampler
from tests.mars.test_kernels import running_chain
from tests.mars.test_proofs import CASES, NO_STOP

CASE = next(iter(CASES))


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("step", [1e-3, 50.0])
def test_estimating_the_work_changes_nothing(name, step):
    sampler = running_chain(CASE, name, sweeps=1)[1].sampler
    for tuning in sampler.tuning():
        tuning["step"] = step
    before = {key: array.tobytes() for key, array in sampler.arrays().items()}
    assert sampler.work_per_sweep() > 0
    assert {key: array.tobytes() for key, array in sampler.arrays().items()} == before


def test_a_chain_that_grows_never_shows_an_empty_sampler(monkeypatch):
    chain, fill, shown = running_chain(CASE, sweeps=1)[1], Sampler.fill, []

    def watched(sampler, *content):
        shown.append(chain.sampler)
        fill(sampler, *content)

    monkeypatch.setattr(Sampler, "fill", watched)
    old = chain.sampler
    old.moves.jumps.number[:] = old.slots
    chain.advance(chain.sweeps + 1, NO_STOP)
    assert shown == [old]
    assert chain.sampler is not old
    assert np.all(chain.sampler.moves.jumps.number > 0)
