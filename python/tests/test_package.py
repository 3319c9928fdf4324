"""What the package installs, and what its docs show."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

from strew import _functions

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=ROOT):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


def test_the_command_runs():
    checked = python("-m", "strew", "check", "examples/neighbours/graph.json")
    assert (checked.returncode, checked.stdout.split()[0]) == (0, "messages")
    assert python("-m", "strew", "check").returncode == 2


def test_numpy_is_enough():
    script = "import sys; sys.modules['torch'] = None; import strew; print(strew.scatter([1, 2], [1, 1]))"
    assert python("-c", script).stdout == "[0 3]\n"


def test_the_stubs_match_the_extension(tmp_path):
    checked = python(
        "-m", "mypy.stubtest", "--concise", "strew._native", "--mypy-config-file", ROOT / "pyproject.toml", cwd=tmp_path
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_a_type_checker_finds_a_misspelt_name_or_reduction(tmp_path):
    lines = [
        "import strew, strew.torch",
        "strew.scatter([1], [0], 'mean')",
        "strew.torch.explain(print).taken[0].place.upper()",
        "strew.scatter([1], [0], 'maen')",
        "strew.torch.scater",
        "strew.torch.explain(print).tekan",
    ]
    (tmp_path / "use.py").write_text("\n".join(lines))
    checked = python("-m", "mypy", "--config-file", ROOT / "pyproject.toml", "--cache-dir", tmp_path, tmp_path / "use.py")
    assert set(re.findall(r"use.py:(\d+): error", checked.stdout)) == {"4", "5", "6"}, checked.stdout


def test_the_smoke_test_of_a_wheel_passes(tmp_path):
    assert python(ROOT / "tests" / "smoke.py", cwd=tmp_path).returncode == 0


def test_the_docstrings_are_true():
    results = doctest.testmod(_functions)
    assert results.attempted > 0 and results.failed == 0


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/python.md", "docs/compilers.md"])
def test_the_docs_are_true(page, monkeypatch):
    """The Python of a page runs in order. Where a block has prompts, it must print what it shows."""
    monkeypatch.chdir(ROOT)
    names = {}
    for language, block in re.findall(r"^```(python|pycon)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(block, names)
        else:
            test = doctest.DocTestParser().get_doctest(block, names, page, page, 0)
            assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, clear_globs=False).failed == 0
            names = test.globs
