"""`pytest-evalgate import`: turn promptfoo's tests into cases."""
