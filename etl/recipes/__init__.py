"""A recipe as a composition of jobs: its steps, their states, and what is stored with the result."""
