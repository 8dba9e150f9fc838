"""The verdict in words. `model.py` builds one `Report`, and the other files lay it out or supply its parts."""
