"""What is kept between runs: the baseline file, `.evalgate/`, and what git knows."""
