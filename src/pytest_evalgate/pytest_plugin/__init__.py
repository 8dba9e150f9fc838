"""With `plugin.py`, the only code that knows pytest.

`activation.py` decides whether evals run, and `startup.py` picks one plugin for the process's role: the controller, an
xdist worker, coverage, or the server for variants.
"""
