"""The moves of the groups' intercepts, alone and with the terms held."""

import sys
from dataclasses import replace
from importlib import util
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit

from rung.core.data import Data
from rung.core.groups import GROUP_SD_MEAN
from rung.models.mars import groups
from rung.models.mars.chain import MarsChain
from rung.models.mars.problem import MarsSettings, build_problem
from rung.models.mars.surrogate import SurrogateSampler
from tests.mars.test_kernels import AS_KERNELS
from tests.support import assert_same_means

pytestmark = pytest.mark.slow
# Each of five groups has so many cases of the two labels.
COUNTS = np.array([[6.0, 1, 3, 9, 2], [1, 5, 3, 0.5, 4]])


def check_the_spread(module):
    """Its posterior must be the one that quadrature gives."""
    y, group = np.divmod(np.arange(10), 5)
    data = Data(np.zeros((10, 1)), y, COUNTS.ravel(), np.zeros(1, int), 2, group=group)
    problem = build_problem(data, MarsSettings())
    problem = replace(problem, prior=problem.prior._replace(noise_weight=0.0))
    sampler = MarsChain(rng := np.random.default_rng(0), problem, SurrogateSampler).sampler
    sampler.freeze()
    move = module.move_groups

    @numba.njit(**AS_KERNELS)
    def run(rng, space, moves, out):
        for draw in range(len(out)):
            move(rng, space, moves)
            out[draw] = space.constants.group_sd[0]

    run(rng, sampler.space, sampler.moves.shared.groups, drawn := np.empty(50_000))
    sd = np.arange(0.005, 8, 0.01)
    z, mass = hermegauss(101)
    p = expit(sampler.space.current.coef[0, 0] + np.outer(sd, z))[:, None]
    by_group = ((1 - p) ** COUNTS[0, :, None] * p ** COUNTS[1, :, None]) @ mass
    density = by_group.prod(axis=1) * np.exp(-sd / GROUP_SD_MEAN)
    expected = np.array([sd, sd < 0.5]) @ density / density.sum()
    assert_same_means(np.column_stack([drawn, drawn < 0.5]), expected)


def test_the_spread_has_its_exact_posterior():
    check_the_spread(groups)


def test_a_wrong_ratio_of_proposals_is_caught(tmp_path, monkeypatch):
    source, right = Path(groups.__file__).read_text(), "log_ratio -= (old + new) *"
    assert source.count(right) == 1
    (file := tmp_path / "wrong_groups.py").write_text(source.replace(right, "log_ratio -= 0 *"))
    spec = util.spec_from_file_location(file.stem, file)
    monkeypatch.setitem(sys.modules, file.stem, module := util.module_from_spec(spec))
    spec.loader.exec_module(module)
    with pytest.raises(AssertionError, match="standard errors apart"):
        check_the_spread(module)
