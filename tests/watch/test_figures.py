"""The table of figures, the daemon's JSON, the metrics and the manual agree."""

import json
import re
import shutil
import signal
import socket
import urllib.error
import urllib.request

import pytest
from harness import BUILD, PATIENCE, ROOT, eventually, run

ALERTS = ROOT / "client/ctl/watch/alerts.yml"
CONFIG = """[feed adc]
source = push
ring-size = 2M
readers = archive
when-full = overwrite

[feed antenna]
source = udp
listen = 127.0.0.1:{}
payload-size = 1024
ring-size = 2M

[feed card]
source = device
path = /dev/null
ring-size = 2M
"""
# A name that could end a label, a line or a string, clear the screen, or break UTF-8.
NAME = b'"}\\\n\x1b[2J\xff%s'
NAME_AS_TEXT = '"}\\\\x0a\\x1b[2J\\xff%s'

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")


@pytest.fixture(scope="module")
def table():
    return json.loads(run(BUILD / "tests/watch/print_figures").stdout)


@pytest.fixture
def busy(start_daemon, port):
    """A daemon that has one of everything that needs no NIC, and a client with an odd name."""
    daemon = start_daemon(CONFIG.format(port))
    daemon.ctl("generate", "adc", "--bytes", "4M")
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(bytes(1024), ("127.0.0.1", port))
    daemon.ctl("buffer", "load", "table", daemon.config, "--gpu")

    program = daemon.base / NAME.decode(errors="surrogateescape")
    program.symlink_to(BUILD / "gpustagectl")
    daemon.ctl("run", "start", "adc", 'NOTE="a\nb\x1b[2J\u009b')
    daemon.spawn(program, "record", "adc", daemon.base / "recording", "--reader", "odd")
    eventually(lambda: len(daemon.feed("adc")["readers"]) == 2)
    eventually(lambda: daemon.feed("antenna")["senders"])
    return daemon


def objects_of(table, status, scope):
    if scope == "daemon":
        return [status]
    found = []
    for parent in objects_of(table, status, table[scope]["parent"]):
        value = parent.get(table[scope]["key"], [])
        found += value if isinstance(value, list) else [value]
    return found


def samples_of(text):
    lines = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(lines)) == len(lines)
    return {series: float(value) for series, value in lines}


def test_table_has_exactly_the_json_s_fields(table, busy):
    status = json.loads(busy.ctl("status", "--json").stdout)
    for name, scope in table.items():
        if name == "rdma" or scope["shares"]:
            continue
        inner = {other["key"] for other in table.values() if other["parent"] == name}
        fields = {key for entry in objects_of(table, status, name) for key in entry}
        assert fields - inner == scope["figures"].keys(), name


@pytest.mark.once
def test_manual_explains_exactly_the_table_s_figures(table):
    manual = (ROOT / "docs/monitoring.md").read_text()
    for name, scope in table.items():
        if not scope["shares"]:
            section = manual.split(f"\n### {name}\n")[1].split("\n#")[0]
            explained = dict(re.findall(r"^\| `(\w+)` \| (.*) \|$", section, re.MULTILINE))
            assert explained == {key: each["meaning"] for key, each in scope["figures"].items()}


def test_metrics_have_the_status_s_values(table, busy):
    samples = samples_of(busy.ctl("metrics").stdout)
    status = busy.status()
    for name in table:
        for key, figure in table[name]["figures"].items():
            entries = objects_of(table, status, name)
            if figure["number"] and any(entry.get(key) not in (None, {}) for entry in entries):
                stem = f"gpustage_{name}_{key.removesuffix('_ns')}"
                assert any(series.startswith(stem) for series in samples), stem

    feed = status["feeds"][0]
    assert samples['gpustage_feed_pages_published_total{feed="adc"}'] == 64
    assert samples['gpustage_feed_ring_size_bytes{feed="adc"}'] == 2 << 20
    assert samples['gpustage_feed_slot_held_seconds_bucket{feed="adc",le="+Inf"}'] == 64
    assert samples['gpustage_feed_longest_stall_seconds{feed="adc"}'] == pytest.approx(
        feed["longest_stall_ns"] / 1e9
    )
    lost = samples['gpustage_reader_pages_lost_total{feed="adc",reader="archive"}']
    assert lost == feed["readers"][0]["pages_lost"] >= 32


def test_foreign_text_stays_text(busy):
    outputs = {
        words: busy.ctl(*words.split()).stdout
        for words in ("status", "status --json", "metrics", "doctor")
    }
    for output in outputs.values():
        assert output.replace("\n", "").isprintable()
    assert f"odd ({NAME_AS_TEXT}, pid" in outputs["status"]
    assert 'NOTE="a\\x0ab\\x1b[2J\\xc2\\x9b\n' in outputs["status"]
    status = json.loads(outputs["status --json"])
    assert NAME_AS_TEXT in [client["command"] for client in status["clients"]]
    assert status["feeds"][0]["run"]["header"] == {"NOTE": '"a\nb\x1b[2J\u009b'}
    assert f"command={json.dumps(NAME_AS_TEXT)}}} 1\n" in outputs["metrics"]


def test_foreign_text_stays_text_in_top(busy, open_terminal):
    top = open_terminal(busy, BUILD / "gpustagectl", "top")
    top.shows("adc")
    top.command("resize-window", "-x", 100)
    top.type("3")
    top.shows(NAME_AS_TEXT, "gpustage on")
    top.type("2")
    top.shows("daemon", "latency, p99")


@needs_promtool
def test_promtool_accepts_the_metrics(busy):
    run("promtool", "check", "metrics", input=busy.ctl("metrics").stdout)


@needs_promtool
@pytest.mark.once
def test_alerts_fire_when_they_should():
    run("promtool", "check", "rules", ALERTS)
    run("promtool", "test", "rules", ROOT / "tests/watch/alert_cases.yml")


def test_alerts_use_metrics_that_exist(busy):
    busy.spawn_ctl("generate", "adc", "--rate", "1M", "--bytes", "1G")
    wanted = set(re.findall(r"gpustage_\w+", ALERTS.read_text()))
    eventually(lambda: busy.feed("adc")["slots_last_ns"])
    eventually(lambda: wanted <= set(re.findall(r"gpustage_\w+", busy.ctl("metrics").stdout)))


def test_server_is_on_loopback_and_outlives_the_daemon(start_daemon):
    daemon = start_daemon("[feed adc]\nsource = push\nring-size = 2M\n")
    server = daemon.spawn_ctl("metrics", "--listen", 0)
    url = server.stderr.readline().split()[-1]
    assert url.startswith("http://127.0.0.1:")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape(suffix=""):
        with opener.open(url + suffix, timeout=PATIENCE) as reply:
            assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
            return samples_of(reply.read().decode())

    assert scrape()["gpustage_up"] == 1
    daemon.stop()
    assert scrape() == {"gpustage_up": 0}
    daemon.start()
    assert scrape()['gpustage_feed_ring_pages{feed="adc"}'] == 32
    with pytest.raises(urllib.error.HTTPError, match="404"):
        scrape("/other")

    taken = daemon.ctl("metrics", "--listen", url.split("/")[2], check=False)
    assert taken.returncode == 1
    assert "Address already in use" in taken.stderr
    assert "PORT" in daemon.ctl("metrics", "--listen", "localhost", check=False).stderr
    server.send_signal(signal.SIGTERM)
    assert server.wait(PATIENCE) == 0
