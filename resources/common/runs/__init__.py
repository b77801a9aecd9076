"""What the resources that run a job share: starting it exactly once, waiting for it, and cancelling it."""
