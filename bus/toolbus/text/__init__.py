"""Reading, masking and showing the text that people and tools write."""
