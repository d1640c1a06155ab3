"""The two kinds of HTTP by which a server at a URL is reached. They are slow to import."""
