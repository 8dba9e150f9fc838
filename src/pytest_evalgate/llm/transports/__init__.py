"""The HTTP libraries, one to a file. Each hands the app's model calls to the interceptor. `registry.py` lists them."""
