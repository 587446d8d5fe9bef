import functools
import shutil

import pytest
from harness import PATIENCE, eventually, run


@pytest.fixture
def start_daemon(start_daemon):
    """What is shown does not depend on the device, so these tests spare the GPU."""
    return functools.partial(start_daemon, gpu="host")


@pytest.fixture
def stoppable_daemon(start_daemon):
    """A daemon with the feed `adc`, which SIGSTOP keeps stopped.

    When the shell that put pytest in the background exits, the kernel sends SIGHUP and SIGCONT to
    pytest's process group if any member is stopped. So this daemon has a session of its own.
    """
    daemon = start_daemon("[feed adc]\nring-size = 2M\n")
    daemon.stop()
    daemon.start(start_new_session=True)
    return daemon


class Terminal:
    """A program in a tmux of its own."""

    def __init__(self, socket, command, environment):
        self.tmux = ["tmux", "-u", "-f", "/dev/null", "-S", socket]
        # With those two variables set, ncurses ignores the window's size.
        script = 'trap : INT; unset LINES COLUMNS; env "$@"; echo "exit status $?"; read line'
        shell = ["sh", "-c", script, "sh"]
        session = ["new-session", "-d", "-x", 80, "-y", 24, *shell, *command]
        run(*self.tmux, *session, env=environment | {"LC_ALL": "C.UTF-8"})

    def command(self, *words):
        return run(*self.tmux, *words, timeout=PATIENCE).stdout

    def type(self, *keys):
        self.command("send-keys", *keys)

    def shows(self, *texts):
        """Waits until all the texts are on the screen, and returns it."""
        screen = ""

        def look():
            nonlocal screen
            screen = self.command("capture-pane", "-p")
            return all(text in screen for text in texts)

        try:
            eventually(look)
        except AssertionError:
            pytest.fail(f"not all of {texts} came on the screen:\n{screen}")
        return screen


@pytest.fixture
def open_terminal(start_daemon):
    """open_terminal(daemon, word...) runs a command, and ends it before the daemon ends."""
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    terminals = []

    def start(daemon, *command):
        terminals.append(Terminal(daemon.base / "tmux", command, daemon.environment))
        return terminals[-1]

    yield start
    for terminal in terminals:
        terminal.command("kill-server")
