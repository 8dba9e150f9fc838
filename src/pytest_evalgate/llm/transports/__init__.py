"""One adapter for each HTTP library. An adapter only converts requests and responses."""
