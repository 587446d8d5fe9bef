"""The benchmarks of files, start-up and changes run to their end. No speed is asserted."""

import json
import sys

import pytest
from harness import ROOT, run

IDS = "S9", "S10", "S11"


@pytest.mark.once
def test_each_case_has_a_figure_and_a_baseline():
    command = [sys.executable, ROOT / "tests" / "bench" / "run", *IDS, "--json"]
    rows = json.loads(run(*command, "--gpu", "host", "--seconds", "0.01").stdout)

    assert {row["id"] for row in rows} == set(IDS)
    timed = [row for row in rows if row["unit"] != "pages"]
    assert all(row["ours"] > 0 for row in timed)
    assert all(row["baseline"] > 0 for row in timed if ": " in row["case"])
