"""`twogate init`: setting a project and an agent up, checking that, and undoing it."""
