"""Compare text and JSON values as a reader would. Nothing here knows about cases or replies."""
