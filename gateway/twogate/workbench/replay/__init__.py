"""Makes recorded decisions again, with a candidate policy or with the one that made them."""
