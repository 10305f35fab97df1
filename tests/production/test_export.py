"""ONNX Runtime, given raw columns, scores as `predict_table` does."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import rung
from rung.export import models, trial
from rung.fitted import as_fitted
from rung.models.linear.posterior import LinearPosterior
from simulations import loans
from tests.privacy.marked import NUMBERS, people, rows_in
from tests.support import ORDER, SHORT, SHORT_RUNS, expecting, graded_table, make

FIXTURES = Path(__file__).parents[1] / "fixtures"
X, Y = graded_table(40)
# Between them, these have every kind of posterior and gate, and every branch of each.
KINDS = """hme-blind hme-gp hme-linear-grouped hme-mcmc hme-rbf linear-cloglog linear-grouped
    linear-normal linear-rare mars-awkward mars-grouped mars-holmes mars-no-inputs mars-pooled
    mars-probit mars-shared multinomial-grouped multinomial-recalibrated monotone-recalibrated
    ordinal-mars-grouped regression-curves regression-gaps regression-study stack-committees
    stack-monotone unnamed"""
pytestmark = [SHORT_RUNS, expecting("Column", "Most values", "The file holds", "X has feature")]


def scored(path, x):
    """The file's outputs for a frame, which is converted as the manual says."""
    session = onnxruntime.InferenceSession(path)
    feed = {}
    for each in session.get_inputs():
        values = x[each.name]
        if each.type == "tensor(string)":
            feed[each.name] = values.astype(object).fillna("").astype(str).to_numpy(object)[:, None]
        else:
            if values.dtype.kind == "M":
                values = (values - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1)
            feed[each.name] = values.to_numpy(float)[:, None]
    return session.run(["probabilities", "prediction"], feed)


def assert_agrees(model, path, x):
    p, predicted = scored(path, x)
    table = model.predict_table(x)
    np.testing.assert_allclose(p, table.filter(regex="^p_"), rtol=0, atol=1e-5)
    assert predicted.tolist() == table["prediction"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*(f"format-12/{kind}" for kind in KINDS.split()), "format-1/linear"]
)
def test_every_kind_of_model_agrees_on_awkward_rows(name, tmp_path):
    model = rung.load(FIXTURES / f"{name}.rung")
    model.to_onnx(tmp_path / "m.onnx")
    fitted = as_fitted(model)
    x = pd.DataFrame({n: v[::10, 0] for n, v in trial.made_up_rows(fitted).items()})
    for column in fitted.schema.columns:
        if column.kind == "date":
            x[column.name] = pd.to_datetime(x[column.name].round(), unit="D")
    assert_agrees(model, tmp_path / "m.onnx", x.mask(x == ""))
    file = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(file)
    assert {each.domain for each in file.opset_import} <= {"", "ai.onnx", "ai.onnx.ml"}


@expecting("Some declared levels")
def test_the_file_has_the_stated_inputs_outputs_and_labels_and_heeds_costs(tmp_path):
    rng = np.random.default_rng(0)
    x = loans.loans(rng, 200)[["income", "years_employed", "region", "secured", "opened"]]
    y = np.take(ORDER, np.digitize(np.log(x["income"]) + rng.logistic(size=200), [10, 11]))
    model = rung.OrdinalLinear(order=["none", *ORDER], costs={"high": 5}).fit(x, y)
    model.to_onnx(path := tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(path)
    inputs = {each.name: (each.type, each.shape) for each in session.get_inputs()}
    kinds = {name: "tensor(string)" if name == "region" else "tensor(double)" for name in x}
    assert inputs == {name: (kind, ["rows", 1]) for name, kind in kinds.items()}
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == ["none", *ORDER]
    new = x.assign(region=["moon", None, *x["region"][2:]], income=[1e30, np.nan, *x["income"][2:]])
    assert_agrees(model, path, new)
    assert (scored(path, x)[1] != model.set_params(costs=None).predict(x)).any()
    assert scored(path, x[:0])[0].shape == (0, 4)
    with pytest.raises(Exception, match="A value is infinite"):
        scored(path, x.assign(income=np.inf))


def test_a_step_goes_the_same_way_on_its_knot_and_on_either_side(tmp_path):
    x = pd.DataFrame({"a": np.tile(np.arange(10) / 10 + 0.1, 8)})
    model = rung.MARSClassifier(degrees=0, random_state=0, **SHORT).fit(x, x["a"] > 0.55)
    model.to_onnx(tmp_path / "m.onnx")
    near = 0.55 + np.arange(-200, 201) * 1e-15 * np.array([[1], [1e5], [1e7]])
    rows = pd.DataFrame({"a": near.ravel()})
    assert np.ptp(model.predict_proba(rows)[:, 0]) > 0.5
    assert_agrees(model, tmp_path / "m.onnx", rows)


def test_marks_for_gaps_and_other_spellings_count_as_they_do_in_rung(rung_command):
    table = X.assign(size=[-99, *X["size"][1:]], region=np.resize(["1", "2", "x", "none"], 40))
    table.assign(grade=Y).to_csv("t.csv", index=False)
    fit = "fit t.csv --target grade --model linear --missing=-99,none --text region"
    assert rung_command(fit).status == rung_command("export t.rung --out t.onnx").status == 0
    new = table[:8].assign(region=["1.0", "2", "NONE", "none", "x", "y", "true", None])
    assert_agrees(rung.load("t.rung"), "t.onnx", new)
    assert "would overwrite" in rung_command("export t.rung --out t.rung").err


def test_an_undefined_transform_fails_as_it_does_in_rung(tmp_path):
    rung.load(FIXTURES / "format-12/regression-study.rung").to_onnx(tmp_path / "m.onnx")
    rows = X[:2].assign(patient=1, age=[20, -1])
    assert scored(tmp_path / "m.onnx", rows[:1])[0].sum() == pytest.approx(1)
    with pytest.raises(Exception, match="not defined"):
        scored(tmp_path / "m.onnx", rows)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("format-12/svm", "OrdinalSVM cannot"),
        ("format-12/gp", "OrdinalGP cannot"),
        ("format-12/stack-nested", "SVM"),
        ("format-8/stack-committees", "rests on training rows"),
    ],
)
def test_other_models_are_refused_by_name(name, message, tmp_path):
    with pytest.raises(rung.RungError, match=message):
        rung.load(FIXTURES / f"{name}.rung").to_onnx(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X.rename(columns={"size": "prediction"}), "cannot be called 'prediction'"),
        (X.assign(region=np.resize(["", None, "a"], 40)), "cannot tell apart"),
    ],
)
def test_columns_that_onnx_cannot_take_are_refused(x, message, tmp_path):
    with pytest.raises(rung.RungError, match=message):
        make("linear", ORDER).fit(x, Y).to_onnx(tmp_path / "m.onnx")


def test_a_wrong_graph_is_caught_and_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "m.onnx").write_text("old")
    right = models.proba.dispatch(LinearPosterior)
    monkeypatch.setattr(models, "proba", lambda model, x: right(model, x * 1.01))
    with pytest.raises(rung.RungError, match="Nothing was written"):
        rung.load(FIXTURES / "format-12/linear.rung").to_onnx(path)
    assert path.read_text() == "old" and len(list(tmp_path.iterdir())) == 1


@pytest.mark.slow
def test_the_file_holds_no_row_and_no_ones_text(tmp_path):
    x, y = people()
    make("stack", ORDER, models=["gp", "hme-rbf"]).fit(x, y).to_onnx(tmp_path / "m.onnx")
    content = (tmp_path / "m.onnx").read_bytes()
    assert b"secret" not in content and b"town 3" in content
    nodes = list(onnx.load_from_string(content).graph.node)
    nodes += [node for each in nodes for attribute in each.attribute for node in attribute.g.node]
    arrays = [
        onnx.numpy_helper.to_array(n.attribute[0].t) for n in nodes if n.op_type == "Constant"
    ]
    numbers = [each for each in arrays if each.dtype.kind == "f"]
    assert sum(each.size for each in numbers) > 1000 and rows_in(numbers, x[NUMBERS]) == 0
