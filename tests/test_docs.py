"""Every example in the docs runs, in order, and every link leads somewhere."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import matplotlib
import pytest

from rung.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SCRIPT = re.compile(r"^```js\n(.*?)^```", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\(([^)#]*)#?([^)]*)\)")


def examples(page):
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        commands = [line for line in code.splitlines() if line.startswith("rung ")]
        yield from [(language, code)] if language == "python" else (("sh", c) for c in commands)


def anchors(page):
    """The names by which GitHub lets a link point to each heading."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


# A stack that has converged may say that one member has not. That depends on the draws, which
# follow the machine's rounding. A fit that has itself not converged is still an error.
@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        elif not code.startswith("rung demo"):  # That has a test of its own.
            with pytest.raises(SystemExit, match="^0$"):
                main(shlex.split(code, comments=True)[1:])
    for code in SCRIPT.findall(page.read_text("utf-8")):
        label, *p = json.loads(run_in_node(code))
        table = names["served"].predict_table(names["applicant"])
        assert label == table["prediction"][0]
        assert p == pytest.approx(table.filter(like="p_").iloc[0].tolist(), abs=1e-4)


def run_in_node(code):
    install = ["npm", "install", "--prefix", ".", "--ignore-scripts", "onnxruntime-web@1.31.1"]
    try:
        subprocess.run(install, check=True, capture_output=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        pytest.skip("The other examples ran, but npm could not get ONNX Runtime for JavaScript.")
    Path("example.mjs").write_text(code)
    return subprocess.run(["node", "example.mjs"], check=True, stdout=subprocess.PIPE).stdout


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in LINK.findall(page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"
