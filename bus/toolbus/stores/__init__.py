"""One file for each thing that the broker keeps."""
