import copy
import io
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from . import expects, healthy
from .common import DEVICE, batch, linear, loader, mlp, sgd

RULE = "non-finite"


@expects(RULE, harm="buffer", born="nan", poisoned=["model.1.running_mean", "model.1.running_var"])
def batchnorm_poisoned_by_a_skipped_batch():
    model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8)).to(DEVICE)
    optimizer = sgd(model)
    for step in range(4):
        x = batch()
        x[3] *= step != 2
        x = x / x.abs().amax(1, keepdim=True)  # cause
        loss = model(x).pow(2).mean()  # symptom
        if torch.isfinite(loss):
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()


@expects(RULE, harm="buffer", born="inf", poisoned=["model.running_var"], cause={"op": "batch_norm"})
def running_variance_overflows_behind_finite_outputs():
    model = nn.BatchNorm1d(6).to(DEVICE)
    model(batch() * 1e20).sum().item()  # cause


@expects(RULE, harm="buffer", tensor="model.scale")
def buffer_that_a_module_keeps_itself():
    class Tracker(nn.Linear):
        def forward(self, x):
            spread = x.std()  # cause
            self.scale = 0.9 * self.scale + 0.1 * spread
            return super().forward(x)

    model = Tracker(1, 1).to(DEVICE)
    model.register_buffer("scale", torch.ones((), device=DEVICE))
    for rows in (4, 1, 4):
        model(torch.randn(rows, 1).to(DEVICE)).sum().backward()


@expects(RULE, harm="gradient", born="inf", value="nan", cause={"pass": "backward", "op": "sqrt"})
def sqrt_at_zero():
    model, x = linear(4), batch()
    optimizer = torch.optim.Adam(model.parameters())
    distance = (model(x) - model(x)).pow(2).sum(1).sqrt()  # cause
    distance.mean().backward()
    optimizer.step()  # symptom


@expects(RULE, harm="parameter", poisoned=["model.weight", "model.bias"])
def branch_that_where_did_not_pick_with_updates_through_data():
    model = linear(4)
    out = model(batch())
    root = out.sqrt()  # cause
    torch.where(out > 0, root, 0).sum().backward()
    for weight in model.parameters():
        weight.data -= 0.1 * weight.grad
    out.sum().item()


@expects(RULE, harm="loss", born="inf", value="nan", cause={"op": "exp"})
def overflow_beside_a_nan_that_is_discarded():
    model = mlp(4)
    harmless = torch.log(batch()[:, :4]).nan_to_num()
    weights = (model(batch()) + 200).exp()  # cause
    loss = (weights / weights.sum(1, keepdim=True) + harmless).sum()
    loss.backward()  # symptom


@expects(RULE, harm="loss", cause={"op": "softmax"})
def attention_row_fully_masked():
    mask = torch.zeros(8, 6, dtype=torch.bool, device=DEVICE)
    mask[2] = True
    scores = linear()(batch()).masked_fill(mask, -math.inf)
    attention = scores.softmax(1)  # cause
    attention.sum().backward()


@expects(RULE, harm="loss", cause={"step": 1})
def every_target_ignored():
    model = mlp(4)
    optimizer = sgd(model)
    for label in (0, -100, 1):
        loss = F.cross_entropy(model(batch()), torch.full((8,), label, device=DEVICE))  # cause
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@expects(RULE, cause={"pass": "update"}, eps=1e-8, dtype="float16")
def adam_epsilon_vanishes_in_half():
    model = mlp().half()
    optimizer = torch.optim.Adam(model.parameters(), eps=1e-8)
    (model(batch().half()).sum() * 1e-4).backward()
    optimizer.step()  # cause


@expects(RULE, origin="growth", lr=0.9)
def learning_rate_diverges():
    model = nn.Sequential(nn.Linear(6, 16), nn.Linear(16, 1)).to(DEVICE)
    optimizer = sgd(model, lr=0.9)
    for _ in range(40):
        optimizer.zero_grad()
        F.mse_loss(model(batch()), torch.randn(8, 1).to(DEVICE)).backward()
        optimizer.step()  # cause


@expects(RULE, origin="checkpoint", poisoned=["model.running_var"])
def nan_arrives_with_a_checkpoint():
    model, file = nn.BatchNorm1d(6).to(DEVICE), io.BytesIO()
    torch.save({**model.state_dict(), "running_var": torch.full((6,), math.nan)}, file)
    model.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))  # cause
    model.num_batches_tracked.item()


@expects(RULE, origin="checkpoint", born="inf", poisoned=["model.running_var"])
def infinite_variance_arrives_with_a_checkpoint():
    model, file = nn.BatchNorm1d(6).to(DEVICE), io.BytesIO()
    torch.save({**model.state_dict(), "running_var": torch.full((6,), math.inf)}, file)
    model.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))  # cause
    model.eval()(batch()).sum().item()


@expects(RULE, origin="sample", harm="output", sample=21, position=[4])
def nan_sample_in_inference():
    rows = torch.tensor([[math.nan if (i, j) == (21, 4) else 1.0 for j in range(6)] for i in range(32)])
    model = mlp(3).eval()
    with torch.inference_mode():
        for (x,) in loader(rows, shuffle=True):  # cause
            model(x.to(DEVICE)).argmax(1)  # symptom


@expects(RULE, origin="op", sample=11)
def silent_clip_normalised_in_a_worker():
    class Clips(torch.utils.data.Dataset):
        def __len__(self):
            return 16

        def __getitem__(self, index):
            clip = torch.randn(6) * (index != 11)
            return clip / clip.abs().max()  # cause

    model = mlp()
    optimizer = sgd(model)
    for x in DataLoader(Clips(), batch_size=4, shuffle=True, num_workers=1):
        model(x.to(DEVICE)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


@expects(RULE, origin="op", sample=18)
def one_finite_sample_behind_it():
    rows = torch.rand(32, 6) + 0.1
    rows[18, 2] = -1
    model = mlp()
    for (x,) in loader(rows, shuffle=True):
        model(x.to(DEVICE).log()).sum().backward()  # cause


@expects(RULE, origin="input")
def nan_from_python_data():
    x = torch.tensor([[1.0, math.nan, 3, 4, 5, 6]]).to(DEVICE)  # cause
    model = mlp(2)  # To sum an output of one element is to inspect it, as a loop that skips the step does.
    model(x.relu()).sum().backward()


@expects(RULE, origin="uninitialized")
def weight_that_was_never_initialised():
    torch.use_deterministic_algorithms(True)  # Fills new memory with NaN.
    weight = nn.Parameter(torch.empty(6, 2, device=DEVICE))  # cause
    (batch() @ weight).sum().backward()


@expects(RULE, harm="assert", dtype="float16")
def tiny_temperature_breaks_sampling():
    scaled = (batch().half() + 5) / 1e-5  # cause
    torch.multinomial(scaled.softmax(1).float(), 1)  # symptom


@expects(RULE, cause={"pass": "backward"})
def custom_backward():
    class Root(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient / ctx.saved_tensors[0]  # cause

    model = linear(2)
    Root.apply(model(batch()) * 0).sum().backward()
    sgd(model).step()


@expects(RULE, harm="output")
def policy_that_kills_a_distribution():
    model = mlp(2)
    state = batch().log()  # cause
    torch.distributions.Normal(model(state), 1)


@expects(RULE, harm="output")
def prediction_turned_into_a_list():
    model, answers = mlp().eval(), []
    with torch.no_grad():
        for spread in (1, 0, 1):
            answers += model(batch() * spread / spread).cpu().tolist()  # cause


@expects(RULE, harm="output", cause={"module": "model.1", "op": "div_"})
def in_place_division_inside_a_module():
    class Normalise(nn.Module):
        def forward(self, x):
            return x.mul(0).div_(0.0)  # cause

    model = nn.Sequential(nn.Linear(6, 6), Normalise()).to(DEVICE)
    model(batch()).sum().backward()


@expects(RULE, harm="gradient", cause={"pass": "backward"})
def infinite_gradient_spread_by_clipping():
    model = nn.Sequential(*(nn.Linear(6, 6) for _ in range(8))).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    angle = (model(batch()) * 0 + 1).acos()  # cause
    angle.sum().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimizer.step()  # symptom


@expects(RULE, harm="output")
def validation_that_keeps_gradients_on():
    model = mlp()
    model(batch()).sum().backward()
    sgd(model).step()
    model.eval()
    model(batch().acos()).mean().item()  # cause


@expects(RULE, harm="loss")
def forward_overflow_under_a_scaler():
    model, scaler = mlp(), torch.amp.GradScaler(DEVICE)
    optimizer = sgd(model)
    for size in (1, 1e6, 1):
        loss = (model(batch()).abs() * size + size).half().float().mean()  # cause
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


@expects(RULE, severity="warning", skipped=True)
def step_that_the_loop_skips():
    model = mlp()
    optimizer = sgd(model)
    for step in range(5):
        x = (batch().abs() - 9 * (step in (0, 2))).sqrt()  # cause
        loss = model(x).sum()
        if torch.isfinite(loss):
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()


@expects(RULE, severity="warning", skipped=True)
def step_that_the_loop_skips_after_backward():
    model = mlp()
    optimizer = sgd(model)
    for step in range(4):
        optimizer.zero_grad()
        loss = (model(batch()).abs() + 1 - 99 * (step == 2)).sqrt().sum()  # cause
        loss.backward()
        if torch.isfinite(nn.utils.clip_grad_norm_(model.parameters(), 1.0)):
            optimizer.step()


@expects(RULE, stalled=True, trained_steps=0, cause={"pass": "backward", "op": "sqrt"})
def scaler_that_skips_every_step():
    model, scaler = mlp(), torch.amp.GradScaler(DEVICE)
    optimizer = sgd(model)
    for _ in range(60):
        optimizer.zero_grad()
        loss = (model(batch()) * 0).sqrt().mean()  # cause
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()


@expects(RULE, stalled=True, trained_steps=8, skipped_steps=24)
def loop_that_skips_most_steps():
    model = mlp()
    optimizer = sgd(model)
    for step in range(32):
        optimizer.zero_grad()
        loss = model((batch().abs() - 9 * (step % 4 > 0)).sqrt()).sum()  # cause
        if torch.isfinite(loss):
            loss.backward()
            optimizer.step()


@expects(RULE, origin="sample", sample=21, position=[4])
def nan_sample_in_rows_picked_by_hand():
    rows = torch.tensor([[math.nan if (i, j) == (21, 4) else 1.0 for j in range(6)] for i in range(32)])
    model = mlp()
    for picked in torch.randperm(32).split(8):
        model(rows[picked].to(DEVICE)).sum().backward()  # cause


@healthy
def causal_masks_and_a_scaler_that_backs_off():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8, batch_first=True), 1).to(DEVICE)
    model.register_buffer("mask", torch.ones(5, 5, device=DEVICE).tril().log())
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(DEVICE, init_scale=2.0**24)
    for _ in range(14):
        optimizer.zero_grad()
        with torch.autocast(DEVICE, dtype=torch.float16):
            loss = model(torch.randn(4, 5, 6).to(DEVICE), mask=model.mask)[..., 0].mean().half()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2.0**24
    model.load_state_dict(model.state_dict())


@healthy
def missing_values_are_replaced():
    class Imputer(nn.Linear):
        def forward(self, x):
            self.seen = x.mean()
            return super().forward(torch.where(x.isnan(), 0, x))

    rows = torch.randn(32, 6)
    rows[rows > 1] = math.nan
    model, transform = Imputer(6, 6).to(DEVICE), nn.Dropout(0.1)
    optimizer = sgd(model)
    for (x,) in loader(rows, num_workers=1):
        x = x.to(DEVICE)
        known = ~x.isnan()
        F.mse_loss(model(transform(x))[known], x[known]).backward()
        optimizer.step()
        optimizer.zero_grad()
        x.nanmean().item()


@healthy
def infinities_that_are_meant():
    model = mlp(4)
    model.transitions = nn.Parameter(torch.zeros(4, device=DEVICE))
    model.transitions.data[0] = -math.inf
    model.register_buffer("lowest", torch.tensor(math.inf, device=DEVICE))
    optimizer, best = sgd(model), torch.tensor(math.inf, device=DEVICE)
    for _ in range(3):
        logits = model(batch()) + model.transitions
        loss = logits.logsumexp(1).mean() + torch.zeros(3, requires_grad=True, device=DEVICE).norm()
        best = torch.minimum(best, loss.detach())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        model.lowest.copy_(torch.minimum(model.lowest, best))
        f"{(loss * 1e4).exp().item()} {(torch.tensor(0.0, device=DEVICE) / 0).item()}"


@healthy
def scaler_with_a_fused_optimizer():
    model, scaler = (
        nn.Sequential(*(nn.Linear(6, 6) for _ in range(8))).to(DEVICE),
        torch.amp.GradScaler(DEVICE, 2.0**127),
    )
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(12):
        optimizer.zero_grad(set_to_none=False)
        scaler.scale(model(batch()).pow(2).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2.0**127


@healthy
def observers_and_reused_scratch_space():
    model = nn.Sequential(nn.Linear(6, 6), torch.ao.quantization.FakeQuantize(), nn.LazyLinear(2)).to(DEVICE)
    scratch = torch.full((8, 6), math.nan, device=DEVICE)
    for _ in range(2):
        for row in range(8):
            scratch[row] = torch.randn(6)
        model.zero_grad()
        model(scratch).sum().backward()
        sgd(model).step()
        scratch.fill_(math.nan)
    copy.deepcopy(model)(batch())


@healthy
def unusual_tensors_and_transforms():
    model, x = mlp(6), batch()
    for reentrant in (True, False):
        masked = checkpoint(lambda h: model(h).masked_fill(x > 2, -math.inf), model(x), use_reentrant=reentrant)
        masked.softmax(1)[:, 0].sum().backward()
    torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(x)
    (gradient,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
    gradient.pow(2).sum().backward()
    mlp().to("meta")(torch.empty(2, 6, device="meta"))
    torch.fft.fft(batch()).conj().imag.exp()
    batch().to(torch.float8_e4m3fn).float().expand(3, 8, 6).flip(0)[:0].sum()
    with torch.profiler.profile() as profile:
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)
        optimizer.step(lambda: (loss := model(batch()).pow(2).mean(), model.zero_grad(), loss.backward())[0])
    assert "aten::addmm" in {event.name for event in profile.events()}  # It runs inside `linear`.


@healthy
def unusual_layouts_on_the_host():
    x, table = batch().cpu(), nn.Embedding(5, 3, sparse=True)
    table(torch.tensor([1])).sum().backward()
    torch.optim.SparseAdam(table.parameters()).step()
    torch.nested.nested_tensor([x, x[:3]], layout=torch.jagged).relu()
    torch.nested.nested_tensor([x, x[:3]]).relu()
    torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize()
    x.to_mkldnn().to_dense().sum()
