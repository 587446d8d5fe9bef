"""The Debian package, unpacked far from the checkout."""

import os
import shutil

import pytest
from harness import GPU, ROOT, Daemon, finish, run

pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(not shutil.which("dh"), reason="needs debhelper"),
]

PROGRAM = """
#include <gpustage.h>
#include <stdio.h>
int main(void) {
    gpustage *connection;
    return gpustage_connect(NULL, &connection) < 0 || puts(gpustage_gpu_id(connection)) < 0;
}
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    options = "-Dgpu_archs=75" if shutil.which("nvcc") else "-Dcuda=disabled"
    quick = {"MESON_OPTIONS": options, "DEB_BUILD_OPTIONS": "noopt noautodbgsym"}
    built = run(ROOT / "debian" / "build", folder, env=os.environ | quick, check=False, timeout=550)
    assert built.returncode == 0, built.stdout[-3000:] + built.stderr
    [package] = folder.glob("gpustage_*.deb")
    run("dpkg-deb", "--raw-extract", package, folder / "root")
    return folder / "root"


@pytest.fixture
def daemon(root):
    config = (root / "etc/gpustage/gpustage.conf").read_text()
    # The default config, with all that it suggests switched on.
    config = config.replace("\n#user", "\nuser").replace("1G", "8M")
    head, feed = config.split("#[feed")
    daemon = Daemon(head + "[feed" + feed.replace("\n#", "\n"), GPU)
    daemon.command[0] = root / "usr/bin/gpustaged"
    daemon.start(cwd="/")
    yield daemon
    daemon.close()


def test_it_runs_a_feed(root, daemon):
    ctl = root / "usr/bin/gpustagectl"
    verify = daemon.spawn(ctl, "verify", "adc0", "--reader", "archive", cwd="/")
    finish(daemon.spawn(ctl, "generate", "adc0", "--bytes", "32M", cwd="/"))
    finish(verify)
    assert daemon.feed("adc0")["pages_published"] == 512


def test_a_program_builds_against_it(root, daemon, tmp_path):
    [description] = root.glob("usr/lib/*/pkgconfig/gpustage.pc")
    sysroot = os.environ | {"PKG_CONFIG_SYSROOT_DIR": str(root)}
    flags = run("pkg-config", "--cflags", "--libs", description, env=sysroot).stdout.split()
    libraries = description.parent.parent
    program = tmp_path / "program"
    run("cc", "-xc", "-", "-o", program, *flags, f"-Wl,-rpath,{libraries}", input=PROGRAM)
    assert finish(daemon.spawn(program)) == daemon.status()["gpu"]["id"] + "\n"


def test_it_sets_up_the_service(root):
    unit = (root / "lib/systemd/system/gpustaged@.service").read_text()
    assert "ExecStart=/usr/bin/gpustaged --config /etc/gpustage/%i.conf" in unit
    assert (root / "DEBIAN/conffiles").read_text().startswith("/etc/gpustage/gpustage.conf")
    assert "libnng" in (root / "DEBIAN/control").read_text()
    assert "procps" in (root / "DEBIAN/control").read_text()  # ExecReload needs its kill
    after = (root / "DEBIAN/postinst").read_text()
    assert "systemd-sysusers" in after
    # An upgrade must restart the service and never stop it, or systemd would drop the rings.
    assert "try-restart" in after
    assert not [path for path in root.glob("DEBIAN/pre*") if '"$1" = upgrade' in path.read_text()]


def test_its_version_is_the_program_s(root):
    version = run(root / "usr/bin/gpustaged", "--version").stdout.split()[1]
    assert f"\nVersion: {version}\n" in (root / "DEBIAN/control").read_text()
