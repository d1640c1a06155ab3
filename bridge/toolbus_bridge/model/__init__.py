"""A request, its caller and its answer, free of any protocol revision."""
