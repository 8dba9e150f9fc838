"""`pytest-evalgate import`: turn promptfoo tests into a case file."""
