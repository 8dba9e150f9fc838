"""The rules of the gate, as pure functions of a run's plan and evidence.

Nothing here reads a file, asks the time or calls a model, so stored evidence can be judged again anywhere. Start at
`verdict.py`.
"""
