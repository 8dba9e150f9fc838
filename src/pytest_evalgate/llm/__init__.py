"""The app's own model calls: recognised, metered, limited, retried and replayed. Start at `interceptor.py`."""
