"""What arrives piece by piece: ranges of remote files, compressed streams and the entries of local folders."""
