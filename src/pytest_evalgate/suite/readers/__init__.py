"""One reader for each kind of case file. Each imports its library only when it is used."""
