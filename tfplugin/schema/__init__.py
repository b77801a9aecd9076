"""Models, and the Terraform schemas that are derived from them."""
