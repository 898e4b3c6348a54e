"""One wording of a call, an action and a session, for the command line and the console."""
