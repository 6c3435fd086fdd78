from . import (  # noqa: F401
    compiled,
    fetching,
    in_place,
    indices,
    late,
    loops,
    memory,
    models,
    nan_sinks,
    non_finite,
    randomness,
    refusals,
    rnn_mode,
    silent,
    untrained,
)
from .common import DEVICE
from .runner import main

if DEVICE != "cpu":
    from . import accelerator  # noqa: F401

main()
