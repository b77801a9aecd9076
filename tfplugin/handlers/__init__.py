"""What an author subclasses, or is handed."""
