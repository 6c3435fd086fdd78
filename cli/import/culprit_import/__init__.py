"""The half of `culprit import` that runs in the user's interpreter."""
