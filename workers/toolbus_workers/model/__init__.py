"""What any tool, and any source of tools, looks like to a worker."""
