"""One page that shows what a job made, from a bounded sample of its output."""
