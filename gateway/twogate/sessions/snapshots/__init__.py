"""Records what calls changed in the workspace, and undoes it on request.

`around_calls` is the pipeline's way in, and `review` is that of `twogate session`. A span is one
call between two snapshots. `tracker` takes the snapshots, `store` keeps them, `attribution` decides
who made each change, `undo_plan` decides what can be reverted, and `folders` does it.
"""
