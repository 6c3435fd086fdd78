"""import, on the models of testdata/models."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, culprit

MODELS = ROOT / "testdata/models/models.py"


def import_model(python, call, *inputs, source=MODELS, options=(), status=0):
    shapes = [word for shape in inputs for word in ("--input", shape)]
    return culprit(
        "import", f"{source}:{call}", *shapes, "--output", "out", "--python", python, *options, status=status
    )


def imported_config():
    return json.loads(Path("out/config.json").read_text())


def imported_modules():
    return imported_config()["modules"]


def test_types_modes_and_in_place_ops_survive(torch_python):
    assert "matches PyTorch's" in import_model(torch_python, "WithAuxiliaryHead()", "2,3,6,6").stdout
    modules = imported_modules()
    assert modules["Residual"]["params"] == ["in_channels", "out_channels"]
    assert modules["Residual"]["forward"] == [
        "out = self.bn(self.conv(x))",
        "out += self.skip(x)",
        "return F.relu(out, inplace=True)",
    ]
    assert modules["WithAuxiliaryHead"]["forward"] == [
        "features = F.dropout(self.blocks(x).mean((2, 3)), p=0.2, training=self.training)",
        "if self.training:",
        "    return self.head(features), self.aux(features)",
        "else:",
        "    return self.head(features)",
    ]
    culprit("run", "out/config.json", "--fail-on", "warning")


@pytest.mark.parametrize(
    ("call", "inputs", "init", "time_first"),
    [
        ("LanguageModel()", ["5,3:int64"], "self.decode.weight = self.embed.weight", True),
        ("Transformer()", ["2,5:int64", "2,5:bool"], "self.embed.requires_grad_(False)", False),
    ],
)
def test_sequence_models_match_and_train(torch_python, call, inputs, init, time_first):
    said = import_model(torch_python, call, *inputs).stdout
    assert "matches PyTorch's" in said
    assert ("takes time first" in said) == time_first
    assert [*imported_modules().values()][-1]["init"] == [init]
    culprit("run", "out/config.json", "--fail-on", "warning")


def test_a_cache_is_traced_through_and_a_missing_batch_first_stays_a_fault(torch_python):
    said = import_model(torch_python, "ForgetsBatchFirst()", "3,5,4").stdout
    assert "matches PyTorch's" in said
    assert "the Memory that the model returns was replaced by None" in said
    assert re.findall(r"^warning\[(.+?)\]", culprit("run", "out/config.json").stdout, re.MULTILINE) == ["mixed-samples"]


def test_gpt2_keeps_its_blocks_and_trains(torch_python):
    call = "GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=9, n_embd=8, n_layer=2, n_head=2))"
    assert "matches PyTorch's" in import_model(torch_python, call, "2,7:int64", source="transformers").stdout
    assert "hidden_states = self.c_fc(hidden_states)" in imported_modules()["GPT2MLP"]["forward"]
    assert any("self.attn(" in line for line in imported_modules()["GPT2Block"]["forward"])
    assert imported_config()["data"]["train"]["columns"]["x"] == {"generate": "torch.randint(0, 50, (4, 7))"}
    culprit("run", "out/config.json", "--fail-on", "warning")


def test_bert_takes_keywords_and_trains_on_its_own_loss(torch_python):
    sizes = "vocab_size=50, hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=8"
    inputs = ["2,7:int64", "attention_mask=2,7:int64", "labels=2:int64", "output_hidden_states=True"]
    call = f"BertForSequenceClassification(BertConfig({sizes}))"
    assert "matches PyTorch's" in import_model(torch_python, call, *inputs, source="transformers").stdout
    assert imported_config()["phases"][0]["step"][1:3] == [
        "output = model(x, attention_mask=attention_mask, labels=labels, output_hidden_states=True)",
        "loss = output['loss']",
    ]
    culprit("run", "out/config.json", "--fail-on", "warning")


def test_pytorchs_own_layers_keep_their_names(torch_python):
    assert "matches PyTorch's" in import_model(torch_python, "StockLayers()", "2,3,4").stdout
    assert list(imported_modules()) == ["StockLayers"]
    assert imported_modules()["StockLayers"]["layers"]["gru"] == "GRU(4, 2, batch_first=True, bidirectional=True)"


def test_lost_branches_are_listed_and_asserted(torch_python):
    said = import_model(torch_python, "DependsOnValues", "2,3,4").stdout
    assert "`for time in range(x.size(1)):` had the count 3" in said
    assert "`if state.abs().max() > 100:` was False" in said
    assert "matches PyTorch's" in said
    config = Path("out/config.json")
    config.write_text(config.read_text().replace("(4, 3, 4)", "(4, 5, 4)"))
    stopped = subprocess.run(["culprit", "run", config], capture_output=True, text=True, check=False)
    assert stopped.returncode != 0
    assert "had the count 3" in stopped.stdout + stopped.stderr


def test_what_eval_mode_does_not_show_is_kept_or_listed(torch_python):
    said = import_model(torch_python, "nn.DataParallel(HasHiddenEffects())", "2,3,4").stdout
    assert "matches PyTorch's" in said
    assert "    x = self.cell(x, state=x)" in imported_modules()["HasHiddenEffects"]["forward"]
    for effect in ("draws on `random`", "enters torch.autocast", "HasHiddenEffects.history", "rates within encoder"):
        assert effect in said


def test_weights_that_the_forward_writes_are_saved_as_they_were(torch_python):
    said = import_model(torch_python, "MomentumEncoder()", "2,4").stdout
    assert "the hooks on query.bias were left out" in said
    forward = "\n".join(imported_modules()["MomentumEncoder"]["forward"])
    assert "self.key.weight.data = 0.5 * self.key.weight.data + 0.5 * self.query.weight.data" in forward
    assert "self.query.weight.square().sum()" in forward
    config = imported_config()
    config["phases"][0] |= {
        "before": ["assert model.key.weight.eq(7).all()"],
        "after": ["assert model.key.weight.lt(3).all()"],
    }
    Path("out/config.json").write_text(json.dumps(config))
    culprit("run", "out/config.json")


def test_every_parameter_behind_a_weight_norm_or_a_spectral_norm_learns(torch_python):
    said = import_model(torch_python, "Normed()", "2,4").stdout
    assert "matches PyTorch's" in said
    assert "left out" not in said
    config = imported_config()
    config["phases"][0]["after"] = ["assert [p.grad is not None for p in model.parameters()] == [True] * 10"]
    Path("out/config.json").write_text(json.dumps(config))
    culprit("run", "out/config.json", "--fail-on", "warning")


def test_sizes_go_through_math_and_numpy_and_random_outputs_are_named(torch_python):
    said = import_model(torch_python, "ComputesWithSizes()", "2,9,4").stdout
    assert "only their shapes are compared:\n  output[1]\n" in said
    assert "matches PyTorch's" in said


def test_all_missing_ops_are_listed_at_once(torch_python):
    said = import_model(torch_python, "BeyondTheEngine()", "2,3,6,6", status=1).stdout
    listed = {line.split(": ")[-1] for line in said.splitlines() if line.startswith("  out/config.json:")}
    assert listed == {"FractionalMaxPool2d", "Reverse.apply", "Tensor.logdet", "torch.special.bessel_j0"}


def test_a_checkpoint_loads_only_if_it_fits(torch_python):
    save = (
        "import runpy, torch;"
        f"model = runpy.run_path({str(MODELS)!r})['WithAuxiliaryHead'](7);"
        "torch.nn.init.constant_(model.head.bias, 4321);"
        "torch.save({'epoch': 3, 'state_dict': torch.nn.DataParallel(model).state_dict()}, 'last.pt')"
    )
    subprocess.run([torch_python, "-c", save], check=True)
    refused = import_model(torch_python, "WithAuxiliaryHead(5)", "2,3,6,6", options=["--weights", "last.pt"], status=2)
    assert "head.weight is [7, 6] in the file and [5, 6] in the model" in refused.stderr
    assert not Path("out").exists()
    loaded = import_model(torch_python, "WithAuxiliaryHead(7)", "2,3,6,6", options=["--weights", "last.pt"])
    assert "on values up to 4.32e+03" in loaded.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["resnet18", "--input", "1"], "does not name a model"),
        (["absent.py:Net()", "--input", "1"], "cannot read absent.py"),
        (["models:Net(", "--input", "1"], "not a Python expression"),
        (["models:Net()"], "--input is missing"),
        (["models:Net()", "--input", "2,-1"], "is not a shape"),
        (["models:Net()", "--input", "2:int7"], "unknown dtype"),
        (["models:Net()", "--input", "=2"], "does not start with a name"),
        (["models:Net()", "--input", "x=2", "--input", "x=None"], "x is given twice"),
        (["models:Net()", "--input", "use_cache=False"], "--input is missing"),
        (["models:Net()", "--input", "2", "--weights", "absent.pt"], "cannot read absent.pt"),
    ],
)
def test_a_bad_request_is_refused_before_pytorch_is_needed(arguments, cause):
    assert cause in culprit("import", *arguments, "--output", "out", "--python", sys.executable, status=2).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "content", "flags", "complaint"),
    [
        ("config.json", '{"modules": {}, "weights": {"model": "model.safetensors"}}', [], "--force"),
        ("config.json", '{"model_type": "bert"}', ["--force"], "will not overwrite"),
        ("model.safetensors", '12345678{"w":{"dtype":"F32"}}', ["--force"], "will not overwrite"),
    ],
)
def test_only_an_earlier_import_is_replaced_and_only_by_force(name, content, flags, complaint):
    Path("out").mkdir()
    Path("out", name).write_text(content)
    assert complaint in culprit("import", "m.py:Net()", "--input", "2,4", "--output", "out", *flags, status=2).stderr
    assert Path("out", name).read_text() == content
