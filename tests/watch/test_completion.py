"""What gpustagectl offers the shells, and Tab in real ones."""

import os
import shutil
from pathlib import Path

import pytest
from harness import BUILD, ROOT

SCRIPTS = ROOT / "client/ctl/watch/completion"
BASH_COMPLETION = Path("/usr/share/bash-completion/bash_completion")
FEED = "[feed {}]\nsource = push\nring-size = 2M\nreaders = {}\n"


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(FEED.format("adc0", "archive") + FEED.format("camera", "viewer"))


def test_candidates(daemon):
    def offers(line):
        lines = daemon.ctl("complete", "--", *line.split(" ")).stdout.splitlines()
        return [candidate.split("\t")[0] for candidate in lines]

    assert offers("fe") == ["feed"]
    assert offers("feed ") == ["add", "remove"]
    assert offers("status --j") == ["--json"]
    assert offers("record ") == offers("record --runs 2 ") == ["adc0", "camera"]
    assert offers("record adc0 ") == [":files"]
    assert offers("record adc0 x --format ") == ["raw", "dada"]
    assert offers("verify camera --reader ") == offers("reader remove camera ") == ["viewer"]
    assert offers("-d ") == [":directories"]
    assert offers(f"-d {daemon.base} record ") == offers("status ") == offers("nothing ") == []


def set_up_bash(folder):
    if not BASH_COMPLETION.exists():
        pytest.skip("needs bash-completion")
    files = [BASH_COMPLETION, *SCRIPTS.glob("*.bash")]
    (folder / "rc").write_text("".join(f". '{file}'\n" for file in files) + "PS1='ready '\n")
    return ["bash", "--rcfile", folder / "rc"]


def set_up_zsh(folder):
    if not shutil.which("zsh"):
        pytest.skip("needs zsh")
    for script in SCRIPTS.glob("*.zsh"):
        shutil.copy(script, folder / f"_{script.stem}")
    start = f"fpath=({folder} $fpath)\nautoload compinit\ncompinit -u -D\nPS1='ready '\n"
    (folder / ".zshrc").write_text(start)
    return [f"ZDOTDIR={folder}", "zsh", "-d"]


@pytest.mark.once
@pytest.mark.parametrize("set_up", [set_up_bash, set_up_zsh])
def test_tab(daemon, open_terminal, set_up):
    variables = [f"PATH={BUILD}:{os.environ['PATH']}", f"HOME={daemon.base}"]
    shell = open_terminal(daemon, *variables, *set_up(daemon.base))
    shell.command("resize-window", "-x", 160)
    shell.shows("ready")
    shell.type("gpustagectl rep", "Tab", "cam", "Tab", f"{daemon.base}/gpustage.c", "Tab")
    shell.shows(f"gpustagectl replay camera {daemon.config}")
    shell.type("C-u", "gpustagectl status --ch", "Tab")
    shell.shows("status --check")
    shell.type("C-u", "gpustaged --che", "Tab", "--config ", f"{daemon.base}/gpustage.c", "Tab")
    shell.shows(f"gpustaged --check-config --config {daemon.config}")
