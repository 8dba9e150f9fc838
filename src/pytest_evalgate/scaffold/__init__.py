"""What `pytest-evalgate init` adds to a project. The `.in` files are its templates."""
