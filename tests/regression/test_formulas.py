"""Formulas mean what they do in R, and any other text is a clear error."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rung
from rung.formulas.model import learn_terms
from rung.formulas.terms import Texts
from rung.models.regression.design import products
from rung.tables.training import learn_rows

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "a": RNG.choice(["u", "v", "don't"], 90),
        "b": RNG.choice(["p", "q"], 90),
        "x": RNG.uniform(1, 9, 90),
        "pain score": RNG.normal(size=90),
        "dose": RNG.choice([10, 2, 0], 90),
        "g": np.arange(90) // 3,
    }
)
SCHEMA, _, ROWS = learn_rows(X, np.arange(90) % 3, None, None, True)


def terms_of(formula, **more):
    return learn_terms(Texts(formula, **more).read(SCHEMA.names), SCHEMA, ROWS.data)[0]


def raw(formula, x=ROWS.data.x):
    design = terms_of(formula).effects
    return products(design.variables, design.factors, x)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("b * x", "b[q], x, b[q]:x"),
        ("~ b:x", "b[p]:x, b[q]:x"),
        ("b / x", "b[q], b[p]:x, b[q]:x"),
        ("x:b + b:x + x + b", "x, b[q], x:b[q]"),
        ("(b + x + dose)^2 - x:dose", "b[q], x, dose, b[q]:x, b[q]:dose"),
        ("`pain score` + C(dose)", "pain score, dose[2], dose[10]"),
        ('C(a, ref="v") + factor(dose, 10)', "a[don't], a[u], dose[0], dose[2]"),
        ('C(a, Treatment(reference="don\'t"))', "a[u], a[v]"),
        (". - a - `pain score` + C(dose) + (1 | g)", "b[q], x, dose[2], dose[10]"),
        ("poly(x, 2) + log(dose+1)", "poly(x, 2)[z^1], poly(x, 2)[z^2], log(dose + 1)"),
        ("1", ""),
        (". + I(x^2) - a - g - `pain score`", "b[q], x, dose, I(x ^ 2)"),
        ("C(b, ref='q') + x + b:x", "b[p], x, b[p]:x"),
    ],
)
def test_the_columns_are_those_of_r(formula, names):
    assert ", ".join(terms_of(formula).effects.names) == names


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("(1 | b / g)", [("b", "1"), ("b:g", "1")]),
        ("(x | g) + (1 | a)", [("a", "1"), ("g", "1 x")]),
        ("(1 + x || g)", [("g", "1"), ("g", "x")]),
        ("(0 + b | g)", [("g", "b[p] b[q]")]),
        ("(b || g)", [("g", "1"), ("g", "b[q]")]),
        ("(x - 1 | g)", [("g", "x")]),
    ],
)
def test_the_groupings_are_those_of_lme4(formula, expected):
    assert [(g.name, " ".join(g.design.names)) for g in terms_of(formula).groupings] == expected


@pytest.mark.parametrize(
    ("formula", "function"),
    [
        ("log10(x)", np.log10),
        ("log2(2 * x + 1)", lambda x: np.log2(2 * x + 1)),
        ("log1p(sqrt(x))", lambda x: np.log1p(np.sqrt(x))),
        ("I(1 - x^2 / 4)", lambda x: 1 - x**2 / 4),
        ("I(-x ** 2)", lambda x: -(x**2)),
        ("log(x^(1/2) + 1e-3 + 0)", lambda x: np.log(x**0.5 + 0.001)),
        ("I(x^2^0.5)", lambda x: x ** (2**0.5)),
        ("{8 / 2 / 2 - 1 - 3 * x}", lambda x: 1 - 3 * x),
        ("I(2 / x)", lambda x: 2 / x),
        ("exp(-abs(x - 5))", lambda x: np.exp(-abs(x - 5))),
        ("scale(x)", lambda x: (x - x.mean()) / x.std(ddof=0)),
    ],
)
def test_a_transform_is_its_function(formula, function):
    np.testing.assert_allclose(raw(formula)[:, 0], function(X["x"]))


@pytest.mark.parametrize(("formula", "power"), [("ns(x, 4)", 1), ("bs(x, df=5)", 3)])
def test_a_spline_holds_its_polynomials_and_is_straight_outside(formula, power):
    basis = np.column_stack([np.ones(90), raw(formula)])
    fitted = basis @ np.linalg.lstsq(basis, X["x"] ** power, rcond=None)[0]
    np.testing.assert_allclose(fitted, X["x"] ** power)
    beyond = np.zeros((3, 6))
    beyond[:, 2] = [20, 30, 40]
    np.testing.assert_allclose(np.diff(raw(formula, beyond), 2, axis=0), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("dsoe + x", "no input column 'dsoe'. Did you mean 'dose'"),
        ("pain score + x", "character 6.*backticks"),
        ("x + (1 | g", "Close the bracket"),
        ("x + ", "Add the last term"),
        ("x + $b", "'\\$' at character 5.*cannot be read"),
        ("x + a[u]", "a\\[...\\] is no term"),
        ("x > 1", "x > 1 is no term"),
        ("x + b)", "'\\)' at character 6"),
        ("`pain score + x", "never closed"),
        ("y ~ x + b", "only what follows the ~: 'x \\+ b'"),
        ("x + 1 | g", "brackets of its own"),
        ("x^2", "Write I\\(x \\*\\* 2\\)"),
        ("0 + x", "cut points are the intercept"),
        ("lgo(x)", "no function 'lgo'. Did you mean 'log'"),
        ("log(a)", "'a' holds categories"),
        ("log(dose)", "not defined where its column is 0"),
        ("I(x * dose)", "one column and numbers"),
        ("C(a, ref='w')", "no level of 'a' called 'w'"),
        ("ns(x, df=99)", "df from 1 to 20"),
        ("C(x) * C(g)", "over 500 effects"),
        ("(" * 3000 + "x" + ")" * 3000, "too deep"),
        ("x + " * 6000 + "x", "over 20,000 characters"),
        ("", "empty"),
        ("(1 | g) + (x | g)", "the same effect"),
        ("C(a, ref='u') + x:C(a, ref='v')", "two references"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named_with_its_cure(formula, message):
    with pytest.raises(rung.RungError, match=message):
        terms_of(formula)


@pytest.mark.parametrize(
    "code",
    ["open('{}', 'w')", "I(open('{}', 'w'))", "{{np.save('{}', x)}}", "C(a, open('{}', 'w'))"],
)
def test_no_code_is_run(code, tmp_path):
    for option in ("formula", "nominal", "scale"):
        with pytest.raises(rung.RungError):
            rung.OrdinalRegression(**{option: code.format(tmp_path / "made")}).fit(X, X["dose"])
    assert not list(tmp_path.iterdir())


PIECES = [*"abxg.+-*/:^|~()(),=01 2`'[]{}", "||", "dose", "C(", "log(", "ns(", "I(", "ref=", "True"]
WELL_FORMED = st.recursive(
    st.sampled_from(["a", "b", "x", "g", ".", "1", "0", "2", "'u'", "`pain score`"]),
    lambda inner: st.one_of(
        st.builds("({}{}{})".format, inner, st.sampled_from([*"+-*/:^|", "||"]), inner),
        st.builds("{}({})".format, st.sampled_from(["C", "I", "exp", "ns", "poly", "-"]), inner),
        st.builds("{}({},{})".format, st.sampled_from(["C", "bs"]), inner, inner),
    ),
    max_leaves=6,
)


@pytest.mark.slow
@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(PIECES), max_size=9).map("".join) | WELL_FORMED | st.text(max_size=6)
)
def test_any_text_gives_a_sound_design_or_a_clear_error(text):
    try:
        terms = terms_of(text)
    except rung.RungError:
        return
    for design in (terms.effects, *(each.design for each in terms.groupings)):
        design.check(len(SCHEMA.columns))
        assert np.isfinite(design(ROWS.data.x)).all()
