"""Models that consist of a single interpretable tree."""
