"""The text of deploy/apparmor/twogate-bwrap, which an installed wheel does not have."""

PROFILE = """\
# Lets bubblewrap build a sandbox where AppArmor restricts user namespaces.
# What it starts gets no capability, so the restriction holds for all else.
abi <abi/4.0>,

# A later profile of this name replaces it. Under two names, neither would attach.
profile bwrap /usr/bin/bwrap flags=(attach_disconnected, mediate_deleted) {
  userns, capability, mount, umount, pivot_root,
  network, unix, dbus, mqueue, io_uring, ptrace, signal,
  /{,**} rwlkm,
  # After no_new_privs, a process can only add a profile to the one it has.
  /** px -> bwrap//&twogate-sandboxed,
}

profile twogate-sandboxed flags=(attach_disconnected, mediate_deleted) {
  deny capability,
  network, unix, dbus, mqueue, io_uring,
  # The observer traces and ends the other processes in its sandbox.
  ptrace, signal,
  /{,**} rwlkm,
  /** ix,
}
"""
