"""One reader for each kind of case file. `case_file.py` picks among them."""
