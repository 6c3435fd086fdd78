from . import compiled, fetching, in_place, indices, late, nan_sinks, non_finite, refusals, rnn_mode, silent  # noqa: F401
from .common import DEVICE
from .runner import main

if DEVICE != "cpu":
    from . import accelerator  # noqa: F401

main()
