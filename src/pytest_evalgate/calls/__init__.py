"""The app's own model calls: recognised, metered, budgeted, paced and replayed."""
