"""A simulated die as an SCPI instrument on TCP."""
