#!/usr/bin/env python3
"""Fills in a manual page from where each fact is kept, so that the page cannot go stale.

Usage: expand.py PAGE.scd INPUT...

@OPTIONS@ and @COMMANDS@ come from a program's --help, @KEYS@ from the tables of config keys in
Markdown files, and @API@ from a C header.
"""

import re
import subprocess
import sys
from pathlib import Path


def prose(text):
    """One line that scdoc takes for plain text."""
    line = re.sub(r"([\\*_+])", r"\\\1", " ".join(text.split()))
    return line if not line or line[0].isalnum() or line[0] == "\\" else "\\" + line


def entry(name, rest, meaning):
    return f"*{prose(name)}* {prose(rest)}".rstrip() + f"\n\t{prose(meaning)}\n"


def literal(code):
    return "```\n" + code.replace("\\", "\\\\") + "\n```\n"


def help_of(*command):
    return subprocess.run([*command, "--help"], check=True, capture_output=True, text=True).stdout


def options_in(text, but=()):
    text = re.sub(r"\n {10,}", " ", text)
    for name, value, meaning in re.findall(r"^ +((?:-\w, )?--[\w-]+)(?: (\S+))? +(.*)", text, re.M):
        if name not in but:
            yield entry(name, value, meaning)


def options(program):
    yield from options_in(help_of(program))


def commands(program):
    for name in re.findall(r"^  (\S+(?: [a-z]+)?) +[A-Z]", help_of(program), re.M):
        usage, text = help_of(program, *name.split()).split("\n", 1)
        *paragraphs, option_lines = text.split("\n\n")
        yield f"## {prose(usage.removeprefix('Usage: gpustagectl '))}\n"
        for paragraph in paragraphs:
            yield literal(paragraph) if "\n  " in "\n" + paragraph else prose(paragraph) + "\n"
        yield from options_in(option_lines, but=["--runtime-dir"])


def plain(markdown):
    text = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", markdown)
    return text.replace("`", "").replace("**", "").replace("\\|", "|").strip()


def keys(*documents):
    for document in documents:
        heading = ""
        for block in Path(document).read_text().split("\n\n"):
            if block.startswith("#"):
                heading = block.splitlines()[0].lstrip("#")
            if not block.startswith("| key | default | meaning |"):
                continue
            yield f"## {prose(plain(heading))} ({Path(document).name})\n"
            for row in block.splitlines()[2:]:
                key, default, meaning = map(plain, re.split(r"(?<!\\)\|", row)[1:4])
                yield entry(key, f"(default: {default})" if default else "", meaning)


def api(header):
    """A comment at the margin explains the declarations under it, and goes after them."""
    text = Path(header).read_text()
    body = text[text.index("#endif") + len("#endif") : text.rindex("#ifdef __cplusplus")]
    introduction = text[: text.index("#ifndef")]
    parts = re.split(r"^/\*(.*?)\*/\n", introduction + body, flags=re.M | re.S)
    for comment, code in zip(parts[1::2], parts[2::2], strict=True):
        explained, _, rest = ("\n" + code).partition("\n\n")
        if explained.strip():
            yield literal(explained.strip("\n"))
        if title := re.fullmatch(r" -+ (.*) -+ ", comment):
            yield f"# {prose(title[1].upper())}\n"
        else:
            for paragraph in re.sub(r"^ \*", "", comment, flags=re.M).split("\n\n"):
                yield prose(paragraph) + "\n"
        if rest.strip():
            yield literal(rest.strip("\n"))


def main(page, *inputs):
    fillers = {"OPTIONS": options, "COMMANDS": commands, "KEYS": keys, "API": api}
    inputs = [Path(name).absolute() for name in inputs]
    text = Path(page).read_text()
    print(re.sub(r"^@(\w+)@\n", lambda at: "\n".join(fillers[at[1]](*inputs)), text, flags=re.M))


if __name__ == "__main__":
    main(*sys.argv[1:])
