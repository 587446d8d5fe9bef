"""The config file and the daemon's start: clean, as people type it, and wrong."""

import signal

import pytest
from harness import BUILD, GPU, eventually, run

CLEAN = """\
[feed adc0]
source = push
page-size = 65536
slots = 10
slot-memory = gpu
ring-size = 4194304
readers = archive, fft
"""

VARIANTS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "indented": "".join("\t  " + line for line in CLEAN.splitlines(True)),
    "comments": "# top\n; also\n\n" + CLEAN.replace("\n", "   # why = not; really\n"),
    "long comment": CLEAN + "# " + "x" * 3000,
    "no last newline": CLEAN.rstrip(),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "no spaces": CLEAN.replace(" = ", "=").replace(", ", ","),
    "64k": CLEAN.replace("65536", "64k").replace("4194304", "4m"),
    "64 KiB": CLEAN.replace("65536", "64 KiB").replace("4194304", "4 MiB"),
    "case": CLEAN.replace("page-size", "Page_Size").replace("gpu", "GPU").replace("feed", "Feed"),
    "quotes": CLEAN.replace("= push", '= "push"'),
    "spaced section": CLEAN.replace("[feed adc0]", "[ feed  adc0 ]").replace(",", ""),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_config_reads_like_a_clean_one(start_daemon, variant):
    (feed,) = start_daemon(VARIANTS[variant], gpu="host").status()["feeds"]
    wanted = {"name": "adc0", "page_size": 65536, "slots": 10, "ring_pages": 64}
    assert {key: feed[key] for key in wanted} == wanted
    assert feed["slot_memory"] == "gpu"
    assert [reader["name"] for reader in feed["readers"]] == ["archive", "fft"]


def test_a_feed_needs_no_keys_and_keeps_a_long_name(start_daemon):
    name = "n" * 63
    (feed,) = start_daemon(f"[feed {name}]\n").status()["feeds"]
    assert (feed["name"], feed["page_size"], feed["when_full"]) == (name, 65536, "wait")


def refusal(*arguments):
    result = run(BUILD / "gpustaged", *arguments, check=False)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    return result.stderr


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (b"[feed a]\npage-sise = 1", 2, "page-sise: no such key here; the keys are source,"),
        (b"[feed a]\n\npage-size = 64Q", 3, '"64Q" is not a size'),
        (b"[feed a]\npage-size = 0", 2, "0 is not from 1 to 1G"),
        (b"[feed a]\npage-size = 1M\nring-size = 1M", 3, "1M is less than two pages of 1M"),
        (b"[feed a]\npage-size = 1\nring-size = 1G", 3, "use larger pages"),
        (b"[feed a]\nslots = -1", 2, "not a whole number from 0 to 65536"),
        (b"[feed a]\nslots = 1\nslots = 2", 3, "slots is set twice"),
        (b"[feed a]\nslots = 0\nroute = dma", 3, "no meaning with slots = 0"),
        (b"[feed a]\nroute = relay", 2, "relay needs slot-memory = gpu"),
        (b"[feed a]\nroute = kernel\nsms = 0", 2, "sms is 0"),
        (b"[feed a]\nslot-stride = 1K", 2, "less than slot-offset and page-size"),
        (b"[feed a]\nwhen-full = drop", 2, '"drop" is not auto, wait or overwrite'),
        (b"[feed a]\nreaders = a/b", 2, "is not a reader name"),
        (b"[feed a]\ncpus = 3-1", 2, "not a list of CPUs"),
        (b"[feed a]\nslots 10", 2, "expected KEY = VALUE"),
        (b"[feed a]\n[feed a]", 2, "feed a is defined twice"),
        (b"[feed]", 1, "[feed NAME]"),
        (b"[feed a", 1, "[feed NAME]"),
        (b"[feed a\x1b]", 1, '"a\\x1b" is not a feed name'),
        (b"\ngpu = hots", 2, "gpu: name it by its index"),
        (b"slots = 10", 1, "slots: no such key here"),
        (b"[feed a]\nreaders = \xff", 2, "not UTF-8"),
        ("[feed a]".encode("utf-16"), 1, "save it as UTF-8"),
        (b"[feed a]\n# " + b"x" * 5000, 2, "longer than 4096 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_config_gets_its_line_and_cause(tmp_path, text, line, words):
    config = tmp_path / "wrong.conf"
    config.write_bytes(text)
    message = refusal("--config", config, "--check-config")
    assert f"{config}:{line}: " in message
    assert words in message


def test_check_config_needs_no_gpu(tmp_path):
    config = tmp_path / "good.conf"
    config.write_text("gpu = 99\n" + CLEAN)
    assert "with 1 feed." in run(BUILD / "gpustaged", "-c", config, "--check-config").stdout
    assert "No such file" in refusal("-c", tmp_path / "absent", "--check-config")
    assert "Is a directory" in refusal("-c", tmp_path, "--check-config")


def test_a_ring_that_does_not_fit_is_refused(tmp_path):
    config = tmp_path / "huge.conf"
    config.write_text("[feed a]\nring-size = 512G\npage-size = 1M\n")
    message = refusal("-c", config, "-g", GPU, "-d", tmp_path)
    assert f"{config}:2: feed a: ring-size: 512G is more than the" in message


def test_a_missing_gpu_is_never_replaced_by_host(tmp_path):
    assert "cannot use GPU 99" in refusal("--gpu", "99", "-d", tmp_path)


def test_a_second_daemon_is_refused_and_harms_nothing(start_daemon):
    daemon = start_daemon(CLEAN)
    assert "another gpustaged runs in" in refusal("-g", GPU, "-d", daemon.directory)
    assert daemon.feed("adc0")["slots"] == 10


def test_the_sockets_go_with_the_daemon_and_a_dead_ones_are_replaced(start_daemon):
    daemon = start_daemon()
    daemon.kill()
    daemon.start()
    daemon.stop()
    assert [path.name for path in daemon.directory.iterdir()] == ["lock"]


def test_a_feed_keeps_its_settings_if_the_new_ones_cannot_be_had(start_daemon):
    daemon = start_daemon("[feed a]\nring-size = 1M\n", gpu="host")
    daemon.config.write_text("[feed a]\nring-size = 512G\npage-size = 1M\n")
    daemon.process.send_signal(signal.SIGHUP)
    (problem,) = eventually(lambda: daemon.status()["problems"])
    assert "512G is more than" in problem
    (feed,) = eventually(lambda: daemon.status()["feeds"])
    assert feed["ring_size"] == 1 << 20
