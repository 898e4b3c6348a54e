"""All that Twogate knows of each coding agent, with one folder for each."""
