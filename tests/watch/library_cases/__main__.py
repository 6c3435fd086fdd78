from cases.runner import main

from . import accelerated, lightning_loops, trainers, transforms  # noqa: F401

main()
