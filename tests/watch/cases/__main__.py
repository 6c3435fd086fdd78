import importlib

from . import verdicts
from .common import DEVICE
from .runner import main

for path in verdicts.files(DEVICE):
    importlib.import_module(f".{path.stem}", __package__)

main()
