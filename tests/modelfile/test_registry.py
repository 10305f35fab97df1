from dataclasses import dataclass

import pytest

import rung
from rung import registry
from rung.estimators.base import Classifier
from tests.support import ORDER, graded_table


def test_it_lists_every_public_estimator_and_each_name_gives_a_model():
    public = {name for name in rung.__all__ if hasattr(getattr(rung, name), "predict_proba")}
    assert public == set(registry.ESTIMATORS)
    for ordered in (True, False):
        for recipe in registry.short_names(ordered).values():
            estimator = recipe.unfitted()
            assert isinstance(estimator, Classifier) and recipe.model().fit
            assert ("order" in estimator.get_params()) == ordered


def test_a_new_option_needs_no_new_format_and_an_older_rung_says_so(tmp_path, monkeypatch):
    @dataclass(kw_only=True, eq=False, repr=False)
    class OrdinalLinear(rung.OrdinalLinear):
        __module__ = "rung.later"

        new: int = 0

    x, y = graded_table()
    with monkeypatch.context() as later:
        later.setattr(rung, "OrdinalLinear", OrdinalLinear)
        OrdinalLinear(order=ORDER, new=3).fit(x, y).save(tmp_path / "m.rung")
        assert rung.load(tmp_path / "m.rung").new == 3
    with pytest.raises(rung.RungError, match="no option 'new'. If a newer Rung saved this model"):
        rung.load(tmp_path / "m.rung")
