"""What the user wrote: the settings and the cases, read and validated."""
