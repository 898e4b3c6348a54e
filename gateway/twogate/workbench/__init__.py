"""Tools for people who write policies: test, lint, explain, replay, bundle and allow."""
