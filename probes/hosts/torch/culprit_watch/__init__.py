"""The Python half of the PyTorch adapter. Importing it does not import torch."""
