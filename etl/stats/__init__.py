"""`etl stats`: what a corpus holds, from a sample of it or from all."""
