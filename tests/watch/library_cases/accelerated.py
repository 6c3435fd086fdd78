import torch
import torch.nn.functional as F
from accelerate import Accelerator
from cases import expects
from cases.common import loader, mlp, sgd


@expects("device-assert", origin="data", sample=21)
def stray_label_in_a_prepared_loader():
    labels, model = torch.randint(3, (64,)), mlp(3)
    labels[21] = 9
    accelerator = Accelerator(cpu=True)
    model, optimizer, batches = accelerator.prepare(model, sgd(model), loader(torch.randn(64, 6), labels, shuffle=True))
    for x, y in batches:  # cause
        optimizer.zero_grad()
        accelerator.backward(F.cross_entropy(model(x), y))
        optimizer.step()


@expects("non-finite", library="accelerate", topic="float16")
def prepared_optimizer_in_float16():
    model = mlp()
    model.half()  # cause
    accelerator = Accelerator(cpu=True)
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
    for _ in range(2):
        optimizer.zero_grad()
        accelerator.backward(model(torch.randn(8, 6).half()).mean() * 1e-3)
        optimizer.step()
