"""Configs that are large enough to fill a GPU."""

import json
from pathlib import Path

RESNET_50 = {
    "Bottleneck": {
        "params": ["before", "width", "stride=1"],
        "layers": {
            "narrow": "Sequential(Conv2d(before, width, 1, bias=False), BatchNorm2d(width), ReLU(True))",
            "mix": "Sequential(Conv2d(width, width, 3, stride, 1, bias=False), BatchNorm2d(width), ReLU(True))",
            "widen": "Sequential(Conv2d(width, 4 * width, 1, bias=False), BatchNorm2d(4 * width))",
            "shortcut": "Identity() if before == 4 * width else "
            "Sequential(Conv2d(before, 4 * width, 1, stride, bias=False), BatchNorm2d(4 * width))",
        },
        "forward": ["out = self.widen(self.mix(self.narrow(x)))", "out += self.shortcut(x)", "return out.relu_()"],
    },
    "Net": {
        "layers": {
            "stem": "Sequential(Conv2d(3, 64, 7, 2, 3, bias=False), BatchNorm2d(64), ReLU(True), MaxPool2d(3, 2, 1))",
            "stages": "Sequential(*[Sequential(Bottleneck(before, width, stride), "
            "*[Bottleneck(4 * width, width) for _ in range(more)]) for before, width, stride, more in "
            "[(64, 64, 1, 2), (256, 128, 2, 3), (512, 256, 2, 5), (1024, 512, 2, 2)]])",
            "head": "Sequential(AdaptiveAvgPool2d(1), Flatten(), Linear(2048, 1000))",
        },
        "forward": ["return self.head(self.stages(self.stem(x)))"],
    },
}
GPT_2 = {
    "Block": {
        "layers": {
            "qkv": "Sequential(LayerNorm(768), Linear(768, 2304))",
            "merge": "Linear(768, 768)",
            "mlp": "Sequential(LayerNorm(768), Linear(768, 3072), GELU(), Linear(3072, 768))",
        },
        "forward": [
            "q, k, v = [part.view(-1, 1024, 12, 64).transpose(1, 2) for part in self.qkv(x).split(768, dim=2)]",
            "heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)",
            "x = x + self.merge(heads.transpose(1, 2).reshape(-1, 1024, 768))",
            "return x + self.mlp(x)",
        ],
    },
    "Net": {
        "layers": {
            "tokens": "Embedding(50304, 768)",
            "places": "Embedding(1024, 768)",
            "blocks": "Sequential(*[Block() for _ in range(12)])",
            "logits": "Sequential(LayerNorm(768), Linear(768, 50304, bias=False))",
        },
        "forward": ["return self.logits(self.blocks(self.tokens(x) + self.places.weight)).flatten(0, 1)"],
    },
}
# The modules, the optimizer, the batch size, and the samples and labels of ten batches.
LARGE = {
    "resnet50": (
        RESNET_50,
        "SGD(model.parameters(), 0.01, 0.9)",
        64,
        "randn(640, 3, 224, 224)",
        "randint(0, 1000, (640,))",
    ),
    "gpt2": (GPT_2, "AdamW(model.parameters(), 0.0001)", 8, *["randint(0, 50304, (80, 1024))"] * 2),
}


def write_large_configs(folder: Path) -> list[Path]:
    """Each model in float32, and under autocast to bfloat16."""
    forward = ["loss = criterion(model(x), y.flatten())"]
    under_autocast = ["with torch.autocast('cuda', dtype=torch.bfloat16):", f"    {forward[0]}"]
    paths = []
    for name, (modules, optimizer, batch_size, x, y) in LARGE.items():
        for suffix, lines in (("", forward), ("-bf16", under_autocast)):
            columns = {"x": {"generate": f"torch.{x}"}, "y": {"generate": f"torch.{y}"}}
            step = ["optimizer.zero_grad()", *lines, "loss.backward()", "optimizer.step()"]
            config = {
                "modules": modules,
                "objects": {"model": "Net()", "criterion": "CrossEntropyLoss()", "optimizer": optimizer},
                "data": {"train": {"columns": columns, "batch_size": batch_size, "shuffle": True}},
                "phases": [{"name": "train", "data": "train", "step": step}],
            }
            paths.append(folder / f"{name}{suffix}.json")
            paths[-1].write_text(json.dumps(config, indent=2))
    return paths
