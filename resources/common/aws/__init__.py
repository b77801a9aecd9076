"""What the families that call AWS APIs share."""
