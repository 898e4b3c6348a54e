"""What Twogate keeps between calls, in one transaction with the log."""
