"""Runs every fuzz target briefly. tests/fuzz/run runs them for longer."""

import re
import shutil

import pytest
from harness import ROOT, run

pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(not shutil.which("clang"), reason="libFuzzer needs clang"),
]

TARGETS = sorted(path.stem.removeprefix("fuzz_") for path in ROOT.glob("tests/*/fuzz_*.c"))


@pytest.mark.parametrize("target", TARGETS)
def test_fuzz(target):
    result = run(ROOT / "tests" / "fuzz" / "run", 3, target, check=False, errors="replace")
    assert result.returncode == 0, result.stderr[-6000:]
    assert int(re.search(r"number_of_executed_units: (\d+)", result.stderr)[1]) > 1
