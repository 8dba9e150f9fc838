"""One verdict, shown as terminal text, Markdown, annotations, HTML and JSON. Start at `model.build_report`."""
