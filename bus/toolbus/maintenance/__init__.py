"""Setting up, inspecting, backing up and restoring a broker."""
