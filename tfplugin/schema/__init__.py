"""Models, and the schema that they describe."""
