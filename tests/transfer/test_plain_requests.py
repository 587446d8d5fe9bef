"""Buffers and transfers with nothing but nng."""

import json
import os
import random
import shutil
import socket
import struct
import time
from pathlib import Path

import pytest
from harness import BUILD, PATIENCE, eventually, run


@pytest.mark.once
@pytest.mark.skipif(not shutil.which("nngcat"), reason="needs nngcat")
def test_nngcat(start_daemon):
    daemon = start_daemon(gpu="host")
    request = json.dumps({"op": "buffer.create", "name": "a", "size": 3})
    url = f"ipc://{daemon.directory}/control"
    answer = run("nngcat", "--req", "--dial", url, "--data", request, "--raw").stdout
    assert json.loads(answer)["size"] == 3


def test_random_requests_against_a_model(start_daemon):
    daemon = start_daemon()
    chance = random.Random(5)
    size = 6000
    model = {name: bytearray(chance.randbytes(size)) for name in ("host", "gpu", "gpu2")}
    for name, contents in model.items():
        daemon.ask("buffer.create", name=name, size=size, memory=name.rstrip("2"))
        daemon.ask("buffer.write", name=name, data=contents.hex().upper())

    for step in range(48):
        to, source = chance.sample(sorted(model), 2)
        op = ("copy", "batch", "gather", "scatter")[step % 4]
        route = ("auto", "dma", "pack", "kernel")[step // 4 % 4]
        to_at, from_at, width = (chance.randrange(1, 100) for _ in range(3))
        rows = chance.sample(range(50), chance.randrange(50))
        ranges = [[n * width, row * width, width] for n, row in enumerate(rows)]
        fields = {"indices": rows, "row_size": width}
        if op == "copy":
            ranges, fields = [[0, 0, width * 9]], {"size": width * 9}
        elif op == "batch":
            fields = {"ranges": ranges}
        elif op == "scatter":
            ranges = [[b, a, width] for a, b, _ in ranges]
        ends = {"to": to, "from_": source, "to_offset": to_at, "from_offset": from_at}
        answer = daemon.ask(op, route=route, **ends, **fields)
        assert answer["bytes"] == sum(length for _, _, length in ranges)
        for a, b, length in ranges:
            model[to][to_at + a : to_at + a + length] = model[source][from_at + b :][:length]
        assert daemon.ask("buffer.read", name=to)["data"] == model[to].hex()


def test_a_long_field_means_what_json_says(start_daemon):
    """The daemon reads such a field by itself, so seeded texts are judged by Python's parser."""
    daemon, chance = start_daemon(gpu="host"), random.Random(8)
    daemon.ask("buffer.create", name="rows", dtype="uint8", shape=[256])
    daemon.ask("buffer.create", name="out", size=256)
    daemon.ask("buffer.write", name="rows", data=bytes(range(256)).hex().upper())
    lists = ["[]", "[ ]", " [ 7 ,\n255\t, -0 ] ", "[1,]", "[,1]", "[1 2]", "[01]", "[-]", "[1e1]"]
    lists += ["[1]]", "[1] [2]", "[[1]]", "[1", '[1,"2"]', "[true]", '"[1]"', f"[{2**64 + 1}]"]
    lists += ["[1," + "".join(chance.choices("12,, ]-", k=3)) + "2]" for _ in range(12)]
    for n, text in enumerate(lists):
        key = r"\u0069ndices" if n % 4 == 3 else "indices"
        request = rf'{{"id":"\"indices\":[{n}]","{key}":{text},"op":"gather"'
        request += ',"to":"out","from":"rows"}'
        try:
            wanted = json.loads(request)["indices"]
        except ValueError:
            wanted = None
        answer = daemon.request(request.encode())
        if isinstance(wanted, list) and all(type(i) is int and 0 <= i < 256 for i in wanted):
            got = daemon.ask("buffer.read", name="out", size=answer["bytes"])
            assert got["data"] == bytes(wanted).hex(), text
        else:
            assert answer["code"] in ("EINVAL", "ERANGE"), text

    write = {"op": "buffer.write", "name": "out", "id": 1}
    assert daemon.request(rb'{"op":"buffer.write","name":"out","data":"\u0061b"}')["bytes"] == 1
    assert daemon.ask("buffer.read", name="out", size=1)["data"] == "ab"
    assert daemon.request(write | {"data": "00"}) == daemon.request(write | {"data": "00"})
    assert daemon.request(write | {"data": "01"})["code"] == "EEXIST"
    gather = b'{"op":"gather","id":2,"to":"out","from":"rows","indices":%s}'
    assert daemon.request(gather % b"[1,23]")["bytes"] == 2
    assert daemon.request(gather % b"[ 1 ,\n 23  ]")["bytes"] == 2
    for other in b"[23,1]", b"[1,2 3]":
        assert daemon.request(gather % other)["code"] == "EEXIST"
    for digit in "/:@G`g":
        answer = daemon.request({"op": "buffer.write", "name": "out", "data": "0" * 99 + digit})
        assert "two hex digits" in answer["error"]


def test_many_transfers_at_once_wait_their_turn(start_daemon):
    """One connection sends them all, in REQ's framing."""
    daemon, count, each = start_daemon(gpu="host"), 600, 256 << 10
    daemon.ask("buffer.create", name="a", size=each)
    daemon.ask("buffer.create", name="b", size=count * each, memory="gpu")
    frames = []
    for n in range(count):
        body = json.dumps({"op": "copy", "to": "b", "from": "a", "to_offset": n * each}).encode()
        frames.append(struct.pack(">BQI", 1, 4 + len(body), 1 << 31 | n) + body)
    with socket.socket(socket.AF_UNIX) as peer, peer.makefile("rb") as answers:
        peer.settimeout(PATIENCE)
        peer.connect(str(daemon.directory / "control"))
        peer.sendall(b"\0SP\0\0\x30\0\0" + b"".join(frames))
        answers.read(8)
        for _ in range(count):
            _, size, _ = struct.unpack(">BQI", answers.read(13))
            assert json.loads(answers.read(size - 4)).get("bytes") == each


def test_bad_requests(start_daemon):
    daemon = start_daemon(gpu="host")
    daemon.ask("buffer.create", name="a", size=2 << 20)
    daemon.ask("buffer.create", name="b", size=16, dtype="float32")
    daemon.ask("buffer.create", name="narrow", dtype="int32", shape=[2, 3])
    daemon.ask("buffer.create", name="wide", dtype="int64", shape=[2, 3])
    ends = {"to": "a", "from": "b"}
    daemon.ask("batch", list="wide", **ends)
    for op, fields, code, cause in [
        ("buffer.create", {"size": 1}, "EINVAL", '"name" is missing'),
        ("buffer.create", {"name": "c"}, "EINVAL", '"size" is missing'),
        ("buffer.create", {"name": "c", "size": 1, "memory": "disk"}, "EINVAL", "disk"),
        ("buffer.create", {"name": "c", "size": 1, "once": True}, "EINVAL", "libgpustage"),
        ("buffer.create", {"name": "c", "dtype": "u1", "shape": [-1]}, "EINVAL", "whole numbers"),
        ("buffer.open", {"name": "a", "handle": 1}, "EINVAL", "libgpustage"),
        ("buffer.write", {"name": "a", "data": "abc"}, "EINVAL", "two hex digits"),
        ("buffer.write", {"name": "a", "data": "0g"}, "EINVAL", "two hex digits"),
        ("buffer.write", {"name": "b", "data": "0000", "offset": 15}, "ERANGE", "2 bytes"),
        ("buffer.read", {"name": "a"}, "EMSGSIZE", "inline"),
        ("buffer.read", {"name": "b", "offset": 17}, "ERANGE", "buffer b"),
        ("buffer.read", {"name": "c"}, "ENOENT", "no buffer c"),
        ("buffer.keep_hot", {"name": "b", "rows": [0]}, "EINVAL", "not frozen"),
        ("copy", ends | {"route": "fast"}, "EINVAL", "fast"),
        ("copy", ends | {"to_offset": 2**63 - 1}, "ERANGE", "destination"),
        ("copy", {"to": "a", "from": "a", "to_offset": 1, "size": 2}, "EINVAL", "overlap"),
        ("batch", ends | {"ranges": [[0, 0, 1], [0, 0]]}, "EINVAL", "entry 1"),
        ("batch", ends | {"ranges": [[0, 0, -1]]}, "ERANGE", "entry 0"),
        ("batch", ends | {"list": "narrow"}, "EINVAL", "uint64 or int64"),
        ("gather", ends, "EINVAL", "either"),
        ("gather", ends | {"indices": [0.5]}, "EINVAL", "entry 0"),
        ("gather", ends | {"indices": [0], "count": 0}, "EINVAL", '"list"'),
        ("gather", ends | {"list": "b"}, "EINVAL", "int32 or int64"),
        ("scatter", ends | {"indices": [0]}, "EINVAL", '"row_size" is missing'),
    ]:
        answer = daemon.request({"op": op, **fields})
        assert answer.get("code") == code, (op, fields, answer)
        assert cause in answer["error"]
    assert daemon.ask("buffer.read", name="a", size=1 << 20)["data"] == "00" * (1 << 20)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_only_the_creator_or_an_administrator_removes(start_daemon):
    daemon = start_daemon("user-buffers = 2\n", gpu="host")
    daemon.base.chmod(0o755)
    program = shutil.copy(BUILD / "tests/nng_request", daemon.base)

    def code(user, op, name, **fields):
        request = json.dumps({"op": op, "name": name, **fields})
        identity = {"user": user, "group": os.getegid(), "cwd": "/"}
        answer = run(program, daemon.directory / "control", input=request, **identity)
        return json.loads(answer.stdout).get("code")

    assert [code(60001, "buffer.create", name, size=1) for name in "abc"] == [None, None, "EDQUOT"]
    assert code(60002, "buffer.create", "c", size=1) is None
    assert code(60002, "buffer.read", "a") is None
    assert code(60002, "buffer.freeze", "a") == code(60002, "buffer.remove", "a") == "EPERM"
    assert code(60001, "buffer.remove", "a") is code(0, "buffer.remove", "b") is None


@pytest.mark.once
def test_the_transfer_thread_sleeps_when_idle(start_daemon):
    daemon = start_daemon(gpu="host")
    daemon.ask("buffer.create", name="a", size=1)
    daemon.ask("buffer.read", name="a")
    tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    (thread,) = [task for task in tasks if (task / "comm").read_text() == "transfers\n"]

    def slept_undisturbed():
        before = (thread / "status").read_text()
        time.sleep(0.2)
        after = (thread / "status").read_text()
        return (
            "S (sleeping)" in after
            and before.split("voluntary")[1:] == after.split("voluntary")[1:]
        )

    eventually(slept_undisturbed)
