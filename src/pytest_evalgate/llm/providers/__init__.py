"""Each provider's wire format. To add one, write a `WireFormat` and list it in `registry.py`."""
