"""The source folders have one order, and none includes a later one."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent

# A file belongs to the longest entry that holds it, so "probes/core" may be listed apart from "probes".
ORDER = [
    "base",
    "kernels",
    "engine/syntax",
    "engine/config",
    "engine/data",
    "engine/tensor",
    "engine/autograd",
    "engine/values",
    "engine/ops",
    "engine/nn",
    "engine/optim",
    "engine/lang",
    "engine/run",
    "probes/core",
    "probes/rules",
    "probes/report",
    "probes/hosts/cuda",
    "probes/hosts/engine",
    "probes/repair",
    "probes/hosts/torch",
    "probes/watch",
    "probes/rerun",
    "probes/hosts/cuda/inject",
    "probes",
    "cli",
]


def sources_in(folder):
    paths = (ROOT / folder).rglob("*")
    return [path.relative_to(ROOT) for path in paths if path.suffix in (".h", ".cpp", ".cu", ".cuh")]


def includes_of(source):
    names = re.findall(r'^#include "(.+)"', (ROOT / source).read_text(), re.MULTILINE)
    return [Path(name) for name in names if (ROOT / name).exists()]


def rank_of(source):
    holders = [folder for folder in ORDER if source.is_relative_to(folder)]
    assert holders, f"the folder of {source} has no place in ORDER"
    return ORDER.index(max(holders, key=len))


def test_no_folder_includes_a_later_one():
    assert [folder for folder in ORDER if not sources_in(folder)] == []
    ranks = {
        source: rank_of(source) for top in {Path(folder).parts[0] for folder in ORDER} for source in sources_in(top)
    }
    upward = [
        f"{source} includes {header}"
        for source in ranks
        for header in includes_of(source)
        if rank_of(header) > ranks[source]
    ]
    assert upward == []


def test_reports_do_without_the_engine():
    reached = sources_in("cli/report")
    for source in reached:
        reached.extend(header for header in includes_of(source) if header not in reached)
    assert [source for source in reached if source.is_relative_to("engine")] == []
