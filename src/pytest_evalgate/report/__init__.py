"""One verdict, drawn as terminal text, Markdown, annotations, HTML and JSON."""
