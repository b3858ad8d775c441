"""Recording what a job changes, and putting it back."""
