"""git and LFS over HTTP(S), for the remotes that a sandbox may use, with the user's own logins."""
