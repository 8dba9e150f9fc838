"""When a merge is blocked. Pure functions of frozen values; start at `verdict.decide`."""
