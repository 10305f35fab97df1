"""`help()` on any public name is enough by itself: it is whole, and its example runs."""

import doctest
import inspect
import re

import matplotlib
import pytest
from matplotlib import pyplot
from numpydoc.docscrape import NumpyDocString

import rung
from tests.fixtures.interface import public_names

NAMES = public_names()
MODULES = {"rung": rung, "rung.metrics": rung.metrics, "rung.plots": rung.plots}


@pytest.mark.parametrize("name", NAMES)
def test_help_is_whole(name):
    target = NAMES[name]
    text = inspect.getdoc(target)
    help = NumpyDocString(text)
    assert help["Summary"] and help["Examples"] and "$" not in text and "docs/" not in text
    if inspect.isclass(target) and issubclass(target, Exception):
        return
    signature = inspect.signature(target)
    parameters = {n: p for n, p in signature.parameters.items() if n != "self"}
    described = {
        each.lstrip("\\*"): entry for entry in help["Parameters"] for each in entry.name.split(", ")
    }
    assert set(described) == set(parameters)
    for each, parameter in parameters.items():
        entry = described[each]
        assert entry.desc and (entry.type or parameter.kind is parameter.VAR_KEYWORD), each
        default = re.search(r"default=(.*)$", entry.type)
        assert (eval(default[1]) if default else parameter.empty) == parameter.default, each
    if inspect.isclass(target):
        assert help["Attributes"] and help["References"]
    else:
        assert help["Returns"] or signature.return_annotation is None


# Inherited methods share one docstring, which need run only once.
EXAMPLES = {inspect.getdoc(target): name for name, target in (NAMES | MODULES).items()}


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize("text", EXAMPLES, ids=EXAMPLES.values())
def test_the_example_runs_and_gives_what_it_shows(text, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(text, {}, EXAMPLES[text], None, 0)
    failed, tried = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test)
    pyplot.close("all")
    assert tried and not failed
