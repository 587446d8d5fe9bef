""".dada files through replay and record."""

import hashlib

import pytest

CLEAN = "HEADER DADA\nHDR_SIZE 4096\nSOURCE J0437 4715\nFILE_SIZE 5\nOBS_OFFSET 6400000000\n"


def padded(text, size=4096, padding=b"\0"):
    return text.encode().ljust(size, padding)


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("sample.dada", "81d32c41a3547d8734d52c9956034751fbb4e6cc368fbe40cb26ff26f32a1d1b"),
        ("sample_meerkat.dada", "b4d9bd27e01d107c70fff296e1d987beb47760572e460c725af3ecc4d245ad03"),
    ],
)
def test_real_recordings(make_device_feed, samples, read_dada, tmp_path, name, digest):
    feed = make_device_feed("page-size=64K slots=10 slot-memory=gpu")
    feed.run("replay", samples / name)
    feed.run("record", tmp_path / name, "--runs", 1)
    keys, payload = read_dada((tmp_path / name).read_bytes())
    assert hashlib.sha256(payload).hexdigest() == digest
    assert keys == read_dada((samples / name).read_bytes())[0] | {"FILE_SIZE": str(len(payload))}


def test_headers_as_people_save_them(feed, noise, read_dada, tmp_path):
    headers = [
        padded(CLEAN),
        padded(CLEAN.replace("\n", "\r\n")),
        padded("\ufeff" + CLEAN.rstrip()),
        padded("# HDR_SIZE 1\n\n" + CLEAN.replace("\n", "\t# a comment\n  ")),
        padded(CLEAN.replace("SOURCE ", "SOURCE\t\t") + "SOURCE J0437 4715\n"),
        padded(CLEAN, padding=b" "),
        padded(CLEAN + "# end of header\n", padding=b"\1"),
        padded(CLEAN + "# end of header\n", padding=b"x"),
        padded(CLEAN.replace("SOURCE", "# end of header\nSOURCE")),
        padded(CLEAN.replace("HDR_SIZE 4096\n", "")),
        padded(CLEAN.replace("4096", "512"), 512),
        padded(CLEAN.replace("4096\n", "32768\n" + "# filler\n" * 3000), 32768),
        padded("#" * 4070 + "\n" + CLEAN.replace("4096", "16384"), 16384),
    ]
    data = noise(10_000)
    for header in headers:
        (tmp_path / "in.DADA").write_bytes(header + data)
        assert feed.run("replay", tmp_path / "in.DADA").stderr == ""
    feed.run("record", tmp_path / "out.dada", "--runs", len(headers))
    found = [read_dada(path.read_bytes()) for path in sorted(tmp_path.glob("out*"))]
    assert [int(keys.pop("HDR_SIZE")) for keys, _ in found] == [len(header) for header in headers]
    keys = {"HEADER": "DADA", "HDR_VERSION": "1.0", "SOURCE": "J0437 4715", "FILE_NUMBER": "0"}
    keys |= {"FILE_SIZE": "10000", "OBS_OFFSET": "6400000000"}
    assert found == [(keys, data)] * len(headers)


def test_bad_headers_get_one_sentence(feed, noise, tmp_path):
    cases = [
        (b"", "ends inside its header"),
        (padded(CLEAN)[:23], "ends inside its header"),
        (padded(CLEAN)[:4095], "ends inside its header, after 4095 bytes"),
        (padded(CLEAN.replace("4096", "8192"), 5000), "ends inside its header"),
        (padded(CLEAN.replace("4096", "big")), "HDR_SIZE"),
        (padded(CLEAN.replace("4096", "0")), "HDR_SIZE"),
        (padded(CLEAN.replace("4096", "9" * 12)), "HDR_SIZE"),
        (padded(CLEAN.replace("4096", "28")), "longer than its HDR_SIZE"),
        (noise(10_000), "--format raw"),
        (bytes(10_000), "--format raw"),
    ]
    for content, words in cases:
        (tmp_path / "bad.dada").write_bytes(content)
        sentence = feed.refuses("replay", tmp_path / "bad.dada")
        assert words in sentence
        assert "bad.dada" in sentence
    assert feed["runs_started"] == 0


def test_a_key_with_two_values_is_pointed_out(feed, tmp_path):
    (tmp_path / "in.dada").write_bytes(padded(CLEAN + "SOURCE other\n"))
    assert "gives SOURCE twice" in feed.run("replay", tmp_path / "in.dada").stderr


def test_a_pipe_is_known_by_its_first_line(feed, read_dada):
    feed.replay(padded(CLEAN) + b"payload")
    keys, payload = read_dada(feed.run("record", "-", "--format", "dada", text=False).stdout)
    assert (keys["SOURCE"], payload) == ("J0437 4715", b"payload")
    feed.replay(padded(CLEAN), "--format", "raw")
    assert feed.run("record", "-", "--runs", 1, text=False).stdout == padded(CLEAN)


def test_offsets_are_right_for_splits_and_late_joins(feed, noise, read_dada, tmp_path):
    data = noise(30_000)
    feed.replay(padded(CLEAN) + data)
    feed.run("record", "/dev/null", "--bytes", 8192)
    feed.run("record", tmp_path / "a.dada", "--runs", 1, "--split", 10_000)
    found = [read_dada(path.read_bytes()) for path in sorted(tmp_path.iterdir())]
    assert [payload for _, payload in found] == [data[8192:18192], data[18192:28192], data[28192:]]
    assert [(keys["OBS_OFFSET"], keys["FILE_SIZE"], keys["FILE_NUMBER"]) for keys, _ in found] == [
        ("6400008192", "10000", "0"),
        ("6400018192", "10000", "1"),
        ("6400028192", "1808", "2"),
    ]


def test_an_operators_header_stays_text(feed, read_dada, tmp_path):
    feed.run("run start", "NOTE=a\nHDR_SIZE 1 # b", "two words=é=", "LONG=" + "x" * 5000)
    feed.run("generate", "--bytes", 100)
    feed.run("record", tmp_path / "out.dada", "--runs", 1)
    keys, payload = read_dada((tmp_path / "out.dada").read_bytes())
    assert keys["NOTE"] == r"a\x0aHDR_SIZE 1 \x23 b"
    assert keys[r"two\x20words"] == "é="
    assert (keys["HDR_SIZE"], keys["PATTERN_SEED"], len(payload)) == ("8192", "1", 100)
