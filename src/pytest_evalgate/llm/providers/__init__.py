"""The wire formats, one to a file. `registry.py` lists them."""
