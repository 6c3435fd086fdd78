"""Faults under transformers, peft, accelerate, Lightning and torchvision, on tiny models that need no download.

    culprit watch -- python -m library_cases [NAME...]

They are written, run and judged as those in cases/ are.
"""
