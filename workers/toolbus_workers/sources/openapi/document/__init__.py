"""What a document says: from its text to its operations."""
