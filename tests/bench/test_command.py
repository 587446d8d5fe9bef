"""gpustagectl bench on `host`: what it prints and what it refuses, never a speed."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from harness import BUILD, run

CTL = BUILD / "gpustagectl"
BRIEFLY = ["--gpu", "host", "--seconds", "0.004"]
TABLES = [
    *("copy", "latency", "latency_histogram", "mapped"),
    *("drain", "drain_held", "drain_kept", "gather", "gpus"),
]


def bench(*words, **options):
    return run(CTL, "bench", *BRIEFLY, *words, **options)


def column(table, name):
    return [row["values"][name] for row in table["rows"]]


def test_every_part_on_two_devices(tmp_path):
    charts = tmp_path / "charts.svg"
    report = json.loads(bench("--gpu", "host, host", "--json", "--svg", charts).stdout)
    tables = report["tables"]

    assert list(tables) == TABLES
    assert [gpu["id"] for gpu in report["gpus"]] == ["host", "host"]
    for name in ("copy", "latency", "mapped", "drain", "gather", "gpus"):
        assert all(value > 0 for row in tables[name]["rows"] for value in row["values"].values())
    assert len(column(tables["gpus"], "down, all at once")) == 2
    for name in tables["latency"]["rows"][0]["values"]:
        assert column(tables["latency"], name) == sorted(column(tables["latency"], name))
        assert sum(column(tables["latency_histogram"], name)) == pytest.approx(100, abs=0.1)

    advice = " ".join(report["advice"])
    assert "say nothing of any GPU" in report["advice"][0]
    for topic in (
        "Pinned memory",
        "one in a thousand",
        "in place",
        "GPU slots",
        "Rows",
        "together",
    ):
        assert topic in advice
    assert not {"nan", "-nan", "inf"} & set(advice.split())

    texts = [element.text for element in ElementTree.parse(charts).iter()]
    assert all(f"{table['title']} ({table['unit']})" in texts for table in tables.values())
    assert "nan" not in charts.read_text()


@pytest.mark.once
def test_tables_fit_a_terminal_and_end_with_advice():
    lines = bench("latency", "gpus", "--size", "73728").stdout.splitlines()

    assert max(map(len, lines)) < 80
    assert "Time of a small copy (µs)" in lines
    assert "Copy bandwidth (GB/s)" not in lines
    advice = " ".join(" ".join(lines[lines.index("Advice") :]).split())
    assert "A copy of 72K" in advice
    assert "Only one GPU" in advice


def test_figures_faster_than_the_link_are_refused():
    parts = ["copy", "mapped", "drain", "gather", "gpus"]
    result = bench(*parts, "--link", "1", "--json", check=False)
    report = json.loads(result.stdout)

    assert result.returncode == 1
    assert "faster than the link allows" in result.stderr
    for name in ("copy", "mapped", "gather"):
        for row in report["tables"][name]["rows"]:
            assert row["refused"] == list(row["values"])
            assert set(row["values"].values()) == {None}
    stay_on_the_gpu = [
        row["label"] for row in report["tables"]["drain"]["rows"] if not row["refused"]
    ]
    assert stay_on_the_gpu == ["GPU, memcpy per 10", "GPU, dma", "GPU, kernel"]
    assert not any("GB/s" in sentence or "nan" in sentence for sentence in report["advice"])


@pytest.mark.once
def test_a_live_feed_is_left_in_peace(start_daemon):
    daemon = start_daemon("[feed adc0]\nring-size = 1M\n", gpu="host")
    daemon.ctl("bench", "gpus", *BRIEFLY)
    daemon.ctl("run", "start", "adc0")

    refused = daemon.ctl("bench", "gpus", *BRIEFLY, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "feed adc0 is live" in refused.stderr
    assert "adc0" in bench("gpus", "--runtime-dir", daemon.directory, check=False).stderr
    assert "Advice" in daemon.ctl("bench", "gpus", *BRIEFLY, "--force").stdout
    assert "Advice" in bench("gpus", "--runtime-dir", daemon.base / "absent").stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["cpy"], '"cpy" is not copy'),
        (["--seconds", "1s"], "--seconds"),
        (["--seconds", "nan"], "--seconds"),
        (["--size", "0"], "--size"),
        (["--gpu", ","], "names no GPU"),
        (["--gpu", "host,99"], "99"),
        (["--gpu", ",".join(["host"] * 17)], "more than 16"),
        (["--json", "--svg", "-"], "standard output"),
    ],
)
@pytest.mark.once
def test_bad_arguments_name_their_cause(words, cause):
    result = bench(*words, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


@pytest.mark.once
def test_charts_never_replace_a_file(tmp_path):
    (tmp_path / "old.svg").write_text("mine")
    assert bench("--svg", tmp_path / "old.svg", check=False).returncode == 1
    assert (tmp_path / "old.svg").read_text() == "mine"
    assert ElementTree.fromstring(bench("gpus", "--svg", "-").stdout).tag.endswith("svg")


@pytest.mark.once
def test_a_missing_daemon_is_named(tmp_path):
    result = run(shutil.copy(CTL, tmp_path), "bench", *BRIEFLY, check=False)
    assert result.returncode == 1
    assert f"cannot run {tmp_path}/gpustaged" in result.stderr
