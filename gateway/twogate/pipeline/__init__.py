"""The path of a call, which every entrance shares."""
