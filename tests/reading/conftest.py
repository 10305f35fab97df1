import warnings

import pytest

import rung


@pytest.fixture
def read(tmp_path):
    """Reads text, bytes or a file in the test's folder. Notes are checked through `attrs`."""

    def read(content, **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / "table.csv"
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with warnings.catch_warnings(action="ignore", category=rung.RungWarning):
            return rung.read_table(path, **options)

    return read


@pytest.fixture
def fitted_on(read):
    """A model of the table's columns, with labels that alternate."""

    def fit(content, **options):
        table = read(content, **options)
        with warnings.catch_warnings(action="ignore", category=rung.RungWarning):
            labels = [row % 2 for row in range(len(table))]
            return rung.OrdinalLinear(prior_scale=0.1).fit(table, labels)

    return fit
