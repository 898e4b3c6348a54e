"""Lets a program in a sandbox have the gateway do what needs the user's credentials.

git runs a script from `plan.user_git.launcher`, which connects to the sandbox's own socket. The
observer hands that connection over, and `server` gives it to one of the `SERVICES`.
"""
