"""Lets a command finish that changes what governs the agent, and holds the change back.

A read-only mount would stop git halfway. So the agent's sandbox sees a `shadow` of each agent's
folder, and `broker` makes on the host what a mount still prevents. A change that is `harmless`
reaches the host at once, and any other when a person accepts it. `keeper` is the way in.
"""
