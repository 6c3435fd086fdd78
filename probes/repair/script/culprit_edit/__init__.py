"""Makes the changes of probes/core/remedy.h in a Python program, as splices of its source."""
