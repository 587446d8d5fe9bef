"""The shipped units, under the real systemd in a guest."""

import json
import shutil

import pytest
from guest import Guest
from harness import BUILD, eventually, run

pytestmark = pytest.mark.once

UNITS = ["gpustaged.service", "gpustaged@.service"]
CONFIG = "/usr/local/etc/gpustage/gpustage.conf"
FEED = "gpu = host\n[feed main]\nring-size = 2M\nslots = 10\nreaders = checker brake\n"
PAGES_IN_A_STAGE = 128

PRELUDE = """
export PATH=/usr/local/bin:$PATH
property() { systemctl show --value --property "$1" gpustaged; }
await() { until eval "$1"; do sleep 0.2; done; }
await_restart() { await "[ \\$(property NRestarts) -gt $1 ] && systemctl -q is-active gpustaged"; }
"""


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("unit", UNITS)
def test_the_sandbox_is_tight(unit, tmp_path):
    copy = shutil.copy(BUILD / "systemd" / unit, tmp_path / unit.replace("@", "@a"))
    result = run("systemd-analyze", "security", "--offline=true", "--threshold=25", copy)
    assert "Overall exposure level" in result.stdout


@pytest.mark.parametrize("unit", UNITS)
def test_it_waits_for_the_addresses_that_feeds_listen_on(unit):
    lines = (BUILD / "systemd" / unit).read_text().splitlines()
    for key in ("Wants=", "After="):
        assert any(line.startswith(key) and "network-online.target" in line for line in lines)


class Host:
    """A guest with gpustage installed as `meson install` does it."""

    def __init__(self, guest):
        self.guest = guest
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", guest.shared / "root")
        self.run("""
            mount -t tmpfs -o mode=755 local /usr/local
            cp -a root/usr/local/. /usr/local
            systemd-sysusers /usr/local/lib/sysusers.d/gpustage.conf
            systemctl daemon-reload
        """)

    def run(self, script, **options):
        return self.guest.run(PRELUDE + script, timeout=200, **options)

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {path}); cat >{path} <<'END'\n{text}END")

    def status(self, options=""):
        return json.loads(self.run(f"gpustagectl status --json {options}").stdout)

    def feed(self):
        return self.status()["feeds"][0]

    def journal(self, match):
        return self.run(f"journalctl --sync; journalctl --output=cat {match}").stdout


@pytest.fixture(scope="module")
def installed():
    with Guest(systemd=True, rdma=True) as guest:
        yield Host(guest)


@pytest.fixture
def host(installed):
    installed.write(CONFIG, FEED)
    installed.run("systemctl start gpustaged")
    yield installed
    print(installed.journal("--unit 'gpustaged*' --lines 40"))
    installed.run("systemctl stop 'gpustaged*'")


def reload(host):
    host.write(CONFIG, FEED + "[feed second]\nring-size = 1M\n")
    host.run("systemctl reload gpustaged")
    eventually(lambda: len(host.status()["feeds"]) == 2)

    host.write(CONFIG, FEED + "slots = 11\n")
    assert host.run("systemctl reload gpustaged", check=False).returncode != 0
    assert "slots is set twice" in host.journal("--unit gpustaged")
    assert len(host.status()["feeds"]) == 2


def restart_with_a_bad_config(host):
    """It fails more often than systemd would allow by default, and must still keep the store."""
    assert host.run("systemctl restart gpustaged", check=False).returncode != 0
    host.run("await '[ $(property NRestarts) -gt 6 ]'")
    host.write(CONFIG, FEED)
    host.run("await_restart 0")


def kill(host):
    host.run("n=$(property NRestarts); kill -KILL $(property MainPID); await_restart $n")


def trip_the_watchdog(host):
    drop_in = "/run/systemd/system/gpustaged.service.d/impatient.conf"
    host.write(drop_in, "[Service]\nWatchdogSec=3s\nLimitCORE=0\n")
    host.run(f"""
        systemctl daemon-reload
        systemctl restart gpustaged
        n=$(property NRestarts)
        kill -STOP $(property MainPID)
        await_restart $n
        rm {drop_in}
        systemctl daemon-reload
        systemctl restart gpustaged
    """)
    assert "Watchdog timeout" in host.journal("--unit gpustaged")


@pytest.mark.guest
def test_verify_sees_every_page_once_whatever_befalls_the_service(host):
    faults = [reload, restart_with_a_bad_config, kill, trip_the_watchdog]
    pages = (len(faults) + 1) * PAGES_IN_A_STAGE
    host.run(f"""
        set +e
        (gpustagectl verify main --reader checker >verify.log 2>&1; echo $?) >v &
        (gpustagectl generate main --bytes {pages * 64}K >&2; echo $?) >g &
    """)
    eventually(lambda: len(host.status()["clients"]) == 3)

    # A second reader lets the stream through a stage at a time, so it is never over too soon.
    stage = f"gpustagectl record main - --reader brake --bytes {PAGES_IN_A_STAGE * 64}K >/dev/null"
    for number, fault in enumerate(faults):
        host.run(f"{stage} &")
        eventually(lambda n=number: host.feed()["pages_published"] > n * PAGES_IN_A_STAGE + 32)
        fault(host)
        assert host.feed()["run_open"]
        eventually(lambda: host.feed()["readers"][1]["pid"] is None)
    host.run(stage)

    result = host.run("await '[ -s v ] && [ -s g ]'; cat v g verify.log").stdout
    assert result.startswith("0\n0\n"), result
    feed = host.feed()
    assert (feed["pages_published"], feed["pages_lost"], feed["runs_started"]) == (pages, 0, 1)
    assert "feed main: adopted at page" in host.journal("GPUSTAGE_FEED=main PRIORITY=6")
    assert host.run("property StatusText").stdout.startswith("1 feed, ")


@pytest.mark.guest
def test_only_the_group_may_connect(host):
    nobody = "setpriv --reuid nobody --regid nogroup"
    refused = host.run(f"cd /; {nobody} --clear-groups gpustagectl status", check=False)
    assert "join the daemon's group" in refused.stderr
    host.run(f"cd /; {nobody} --groups gpustage gpustagectl status")


@pytest.mark.guest
def test_the_template_runs_a_second_daemon(host):
    host.write(
        CONFIG.replace("gpustage.conf", "b.conf"),
        "gpu = host\n[feed other]\nslots = 4\nring-size = 1M\n",
    )
    host.run("systemctl start gpustaged@b")
    assert host.status("--runtime-dir /run/gpustage-b")["feeds"][0]["name"] == "other"
    assert "choose by GPUSTAGE_RUNTIME_DIR" in host.run("gpustagectl status", check=False).stderr


@pytest.mark.guest
def test_verbs_and_udp_work_in_the_sandbox(host):
    common = "ring-size = 2M\nslots = 16\nreaders = r\n"
    config = f"gpu = host\n[feed out]\n{common}"
    config += f"[feed rdma]\n{common}source = rdma\nlisten = 192.0.2.1:7471\nallow = 192.0.2.0/24\n"
    config += f"[feed udp]\n{common}source = udp\nlisten = 127.0.0.1:5000\npage-size = 6\n"
    host.write(CONFIG, config)
    received = host.run("""
        systemctl restart gpustaged
        gpustagectl generate out --bytes 1M >&2
        gpustagectl send out rdma://192.0.2.1:7471 --reader r --runs 1 >&2
        gpustagectl verify rdma --reader r >&2
        echo hello >/dev/udp/127.0.0.1/5000
        gpustagectl record udp - --reader r --bytes 6
    """)
    assert received.stdout == "hello\n"


@pytest.mark.guest
def test_systemd_finds_no_fault_in_the_units(installed):
    units = "gpustaged.service gpustaged@a.service gpustage-devices.service"
    result = installed.run(f"systemd-analyze verify --recursive-errors=no --man=no {units}")
    assert "gpustage" not in result.stderr
