"""What users write: settings, cases and their checks."""
