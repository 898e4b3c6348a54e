"""Foresees which remotes a call's git commands will use.

A wrong guess costs a prompt or a block. It opens nothing, since access goes by the URL that is
really used.
"""
