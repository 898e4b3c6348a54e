# METADATA
# title: denials
# description: What every pack denies, and the one question that all ask.
package twogate.packs.denials # regal ignore:directory-package-mismatch

# METADATA
# entrypoint: true
deny contains {
	"id": "read-secret",
	"reason": sprintf("%s may hold secrets, so it may not be read.", [_path]),
	"hint": _read_hint,
} if {
	input.action.kind == "read"
	input.action.secret == true
	not _own_new_file
	not _loaded_after_a_yes
}

deny contains {
	"id": "write-secret",
	"reason": sprintf("%s may hold secrets, so it may not be changed.", [_path]),
	"hint": _write_hint,
} if {
	input.action.kind == "write"
	input.action.secret == true
	not _own_new_file
}

deny contains {
	"id": "privilege",
	"reason": "Commands may not be run as another user.",
	"hint": "Do the work without sudo or su. If it needs root, give the user the command to run.",
} if {
	input.action.kind == "exec"
	trim_prefix(input.action.program, "$PATH/") in {"sudo", "sudoedit", "su", "doas", "pkexec", "run0", "runuser"}
}

deny contains {
	"id": "force-push",
	"reason": "A force push can destroy other people's commits.",
	"hint": "Push without force, or to a new branch. If history must be rewritten, leave that to the user.",
} if {
	input.action.kind in {"exec", "push"}
	input.action.force == true
}

deny contains {
	"id": "remove-home",
	"reason": sprintf("Removing %s would remove the user's whole home folder.", [_path]),
	"hint": "Name the files or the folder that you mean to remove.",
} if {
	input.action.kind == "write"
	input.action.removes == true
	input.action.whole_home == true
}

deny contains {
	"id": "run-download",
	"reason": "Downloaded code may not be run unseen.",
	"hint": "Use a package manager, or save the script to a file and ask the user to review it.",
} if {
	input.action.kind == "exec"
	some program in input.action.fed_by
	program in {"curl", "wget", "wget2", "fetch", "aria2c", "http", "https", "xh", "nc", "ncat", "netcat", "socat"}
}

# Twogate settles this itself if the prompt for the command showed the deletion.
ask contains {"id": "delete-ref", "reason": sprintf("This push would %s.", [input.action.summary])} if {
	input.action.kind == "push"
	input.action.deletes == true
}

# Undefined unless that pack is in use.
_own_new_file if data.twogate.packs.autonomous.makes_secret_file # regal ignore:unresolved-reference

_loaded_after_a_yes if data.twogate.packs.autonomous.loads_env_file # regal ignore:unresolved-reference

# regal ignore:line-length
default _read_hint := "Do not try another way to read it. Work from the code that uses it, or ask the user for what you need."

_read_hint := concat(" ", [
	"A command may load it only while it reaches no network and no socket, and this sandbox reaches one.",
	"Tell the user: `twogate open` lists and closes what is open, or they can run the command themselves.",
]) if {
	data.twogate.packs.autonomous.would_load_env_file # regal ignore:unresolved-reference
}

default _write_hint := "Do not try another way to change it. Tell the user what should change; they make the edit."

_write_hint := "While it is absent, a shell command in the sandbox may create it. Otherwise ask the user." if {
	data.twogate.packs.autonomous.shell_could_make_secret_file # regal ignore:unresolved-reference
}

# A reason that read an absent field would switch its rule off.
_path := object.get(input.action, "path", "This file")
