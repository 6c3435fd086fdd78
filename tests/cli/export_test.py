"""export, and the script that it writes."""

import ast
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT, culprit, write_config

FORMATS = ROOT / "testdata/formats"


@pytest.mark.parametrize("config", sorted(ROOT.glob("testdata/workloads/**/*.json")), ids=lambda file: file.stem)
def test_a_script_is_python_with_only_the_support_that_it_needs(config):
    tree = ast.parse(culprit("export", config).stdout)
    functions = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    assert functions - {"set_layer"} == {"parse_options", "load_batches", "read_clock"}


def test_names_and_paths_stay_text():
    hostile = 'a"\nraise SystemExit #'
    data = {hostile: {"columns": {"x": f"{hostile}.npy"}, "batch_size": 1}}
    write_config("m.json", data=data, phases=[{"name": hostile, "data": hostile, "step": ["# nothing"]}])
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(culprit("export", "m.json").stdout)))


def test_export_never_overwrites_its_config():
    before = Path(write_config("m.json")).read_text()
    culprit("export", "m.json", "--output", "./m.json", status=2)
    assert Path("m.json").read_text() == before


def test_the_script_trains_as_culprit_does(torch_python):
    for name in ("a/1.png", "b/2.png"):
        for folder, sample in {"photos": "rgb.png", "masks": "palette.png", "scans": "deep.png"}.items():
            Path(folder, name).parent.mkdir(parents=True)
            shutil.copy(FORMATS / sample, Path(folder, name))
    columns = {
        "x": f"{FORMATS}/two.safetensors#x",
        "array": f"{FORMATS}/fortran.npy",
        "archive": f"{FORMATS}/stored.npz#y",
        "idx": f"{FORMATS}/int32.idx.gz",
        "table": f"{FORMATS}/semicolons.csv#age,income",
        "y": f"{FORMATS}/semicolons.csv#label",
        "photo": {"images": "photos"},
        "scan": {"images": "scans"},
        "mask": {"masks": "masks", "resize": [5, 9]},
        "kind": {"classes": "photos"},
    }
    net = {
        "params": ["width=WIDTH"],
        "layers": {"linear": "Linear(width, 2)", "scale": "torch.tensor(0.01)", "act": "squash"},
        "init": ["for p in self.parameters(): nn.init.constant_(p, 0.1)"],
        "forward": ["return self.act(self.linear(self.flat(x.cuda()) * self.scale))"],
        "methods": {"flat": {"inputs": ["x"], "body": ["return x.reshape(len(x),", "-1)"]}},
    }
    step = [
        "optimizer.zero_grad()",
        "loss = F.cross_entropy(model(x), y)",
        "loss.backward()",
        "optimizer.step()",
        "print('loss', loss.item())",
        "if epoch == 1: break",
    ]
    names = "array, archive, idx, table, photo, scan, mask, kind"
    sums = f"print('sums', *[float(c.nan_to_num().sum()) for c in ({names})])"
    config = {
        "objects": {"optimizer": "SGD(model.parameters(), lr=0.5)", "model": "Net()", "WIDTH": "3 * 4"},
        "modules": {"Net": net},
        "functions": {"squash": {"inputs": ["x"], "body": ["return x.tanh()"]}},
        "data": {"each": {"columns": columns, "batch_size": 1}, "both": {"columns": columns, "batch_size": 2}},
        "phases": [
            {"name": "train", "data": "each", "step": step},
            {"name": "look", "data": "both", "grad": False, "steps": 1, "step": [sums]},
        ],
        "epochs": 2,
    }
    Path("m.json").write_text(json.dumps(config))
    culprit("export", "m.json", "--output", "script.py")
    command = [torch_python, "script.py", "--device", "cpu", "--threads", "1", "--anomaly"]
    theirs = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ours = culprit("run", "m.json", "--device", "cpu", "--probes", "none").stderr

    def numbers(text):
        return [float(word) for line in re.findall(r"^(?:loss|sums) (.*)", text, re.MULTILINE) for word in line.split()]

    assert len(numbers(ours)) == 3 + 2 * 8
    assert numbers(theirs) == pytest.approx(numbers(ours), rel=1e-5)
    assert re.search(r"training loop: [0-9.]+ s\n$", theirs)
