"""The config's JSON Schema accepts what culprit accepts, and refuses what it refuses."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
from conftest import ROOT, culprit

SCHEMA = json.loads((ROOT / "schemas/config.schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)


def read_config(file):
    return json.loads(re.sub(r'("(?:\\.|[^"\\])*")|//.*', lambda found: found[1] or "", file.read_text("utf-8-sig")))


def test_every_config_in_the_repository_is_valid():
    VALIDATOR.check_schema(SCHEMA)
    documents = {
        file: read_config(file) for file in [*ROOT.glob("testdata/**/*.json"), ROOT / "cli/commands/starter.json"]
    }
    configs = {file: document for file, document in documents.items() if "objects" in document}
    assert len(configs) > 10
    assert {
        str(file): error.message for file, config in configs.items() for error in VALIDATOR.iter_errors(config)
    } == {}


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("epoch", 1),
        ("epochs", 0),
        ("torch", "latest"),
        ("objects/lr", 0.1),
        ("objects/my-model", "1"),
        ("modules/Net/forward", "return x"),
        ("modules/Net/layers/a.b", "1"),
        ("data/train/batch_size", 0),
        ("data/train/columns", {}),
        ("data/train/columns/photo/channels", 2),
        ("data/train/columns/kind/resize", [4, 4]),
        ("phases", []),
        ("ignore", [{"rule": "non-finite"}]),
        ("ignore", [{"rule": "non-finite", "fingerprint": "0", "reason": "both"}]),
    ],
)
def test_the_schema_and_culprit_refuse_alike(path, value):
    config = owner = read_config(ROOT / "testdata/formats/every_key.json")
    *parents, key = path.split("/")
    for parent in parents:
        owner = owner[parent]
    owner[key] = value
    Path("m.json").write_text(json.dumps(config, indent=2))
    assert not VALIDATOR.is_valid(config)
    # Were the config accepted, the complaint would be about its first data file.
    assert "semicolons.csv" not in culprit("export", "m.json", status=2).stderr
