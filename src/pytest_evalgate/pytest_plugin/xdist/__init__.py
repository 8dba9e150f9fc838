"""`concurrency = 1` with `-n N`: xdist's workers make the attempts, once their ordinary tests are over.

The controller still plans, budgets and decides. `channel.py` has the conversation between the two.
"""
