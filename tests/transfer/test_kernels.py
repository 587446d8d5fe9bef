"""The transfer kernels under compute-sanitizer."""

import os
import shutil

import pytest
from harness import BUILD, run


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_compute_sanitizer_finds_nothing():
    program = BUILD / "tests/transfer/test_engine"
    environment = os.environ | {"GPUSTAGE_TEST_ROUNDS": "1"}
    result = run("compute-sanitizer", "--error-exitcode", 1, program, env=environment)
    assert "ERROR SUMMARY: 0 errors" in result.stdout
