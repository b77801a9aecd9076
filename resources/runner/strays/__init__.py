"""The command `machines`: listing what no state may know, and removing the runners that have outlived their use."""
