"""`twogate serve`: the gateway over HTTP."""
