"""A healthy job with every kind of helper process that PyTorch starts."""

import torch
from torch._inductor.compile_worker.subproc_pool import SubprocPool

if __name__ == "__main__":
    pool = SubprocPool(2)
    assert pool.submit(abs, -1).result() == 1
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for context in ("fork", "spawn"):
        loader = torch.utils.data.DataLoader(
            torch.ones(4, 2), num_workers=1, multiprocessing_context=context, persistent_workers=True
        )
        for x in loader:
            model(x).sum().backward()
            optimizer.step()
    pool.shutdown()
