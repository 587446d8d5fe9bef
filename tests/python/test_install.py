"""Installs into a fresh virtual environment. It fetches meson-python and NumPy with pip."""

import os
import sys
import zipfile

import pytest
from harness import GPU, ROOT, run

pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(GPU != "host", reason="it is the same with a GPU"),
]
# The kernels take longest to compile, and `host` runs none.
WITHOUT_CUDA = "--config-settings=setup-args=-Dcuda=disabled"
SCRIPT = """
import gpustage, numpy
with gpustage.private_daemon("[feed adc0]\\nring-size = 1M", gpu="host") as daemon:
    with daemon.connect() as gs:
        with gs.producer("adc0") as producer:
            producer.write(numpy.arange(5, dtype="int16"))
        print([numpy.from_dlpack(w).tolist() for w in gs.reader("adc0").windows(dtype="int16")])
        print(gs.table(numpy.arange(8).reshape(4, 2))[[3, 0]].tolist())
print(gpustage.__file__)
"""


def build_wheel(pip, folder):
    pip("wheel", "--no-deps", WITHOUT_CUDA, ROOT)
    (wheel,) = folder.glob("gpustage-*-abi3-*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"gpustage/py.typed", "_gpustage.pyi"} <= set(names)
    return wheel


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_a_feed_and_a_gather(source, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    clean = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    options = {"cwd": tmp_path, "env": clean, "timeout": 1500}
    programs = tmp_path / "venv" / "bin"

    def pip(*words):
        run(programs / "pip", *words, **options)

    run(sys.executable, "-m", "venv", tmp_path / "venv", **options)
    what = build_wheel(pip, tmp_path) if source == "wheel" else f"git+file://{ROOT}"
    pip("install", "--no-compile", WITHOUT_CUDA, what)

    feed, gather, place = run(programs / "python", "-c", SCRIPT, **options).stdout.splitlines()
    assert (feed, gather) == ("[[0, 1, 2, 3, 4]]", "[[6, 7], [0, 1]]")
    assert place.startswith(str(tmp_path))
    for program in "gpustaged", "gpustagectl":
        assert run(programs / program, "--version").stdout.startswith(program)
