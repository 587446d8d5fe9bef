import json
from dataclasses import dataclass, field

import pytest


@dataclass
class Run:
    """A run as `pages read` printed it."""

    header: dict
    pages: list = field(default_factory=list)
    aborted: bool = False
    lost_after: int = 0

    def column(self, name):
        return [page[name] for page in self.pages]

    def whole_tags(self):
        """The tags of its pages, which must all be unflagged and right in every byte."""
        for page in self.pages:
            assert (page["good"], page["flags"]) == (page["length"], 0), page
        return self.column("tag")


def _parse_runs(output):
    runs = []
    for line in map(json.loads, output.splitlines()):
        if "header" in line:
            runs.append(Run(line["header"]))
        elif "aborted" in line:
            runs[-1].aborted, runs[-1].lost_after = line["aborted"], line["lost_after"]
        else:
            runs[-1].pages.append(line)
    return runs


@pytest.fixture(scope="session")
def parse_runs():
    """Turns the output of `pages read` into a list of Run."""
    return _parse_runs
