"""What is kept on disk: the baseline, the `.evalgate/` folder, and what git knows."""
