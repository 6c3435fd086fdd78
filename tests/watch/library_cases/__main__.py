from cases.runner import main

from . import accelerated, lightning_loops, trainers  # noqa: F401

main()
