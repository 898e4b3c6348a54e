"""One reader for each section of twogate.yaml."""
