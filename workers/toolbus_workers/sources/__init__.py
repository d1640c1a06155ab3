"""One folder for each kind of thing that can be served as tools. None imports another."""
