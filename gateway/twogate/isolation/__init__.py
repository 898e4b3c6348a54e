"""The second gate, which limits what a call can reach once it runs.

`isolator` is the way in. `plan` turns a profile into mounts, `sandbox` starts bubblewrap with them,
`inside` is the observer that runs in the sandbox, `network` is the only way out of it, and
`attribution` decides from the observer's reports whether the sandbox made a call fail. The modules
at this level say which paths are secret or protected; the policy uses them too.
"""
