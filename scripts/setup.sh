# Sourced by the other scripts. It prints only to standard error and reads no standard input,
# because `scripts/start mcp` speaks a protocol on both.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

say() { echo "twogate: $*" >&2; }

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        say "this needs root, and sudo is missing. As root, run: $*"
        return 1
    fi
}

apt_install() {
    if ! command -v apt-get >/dev/null; then
        say "install $* with your system's package manager, then try again"
        return 1
    fi
    say "installing $* with apt-get$([ "$(id -u)" = 0 ] || echo ', through sudo')"
    as_root apt-get update -qq || say "the package lists could not be updated; trying anyway"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@"
} >&2 </dev/null

find_python() {
    for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$candidate" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    say "Python 3.11 or newer is needed. Set PYTHON if it is not on PATH."
    return 1
}

make_venv() {
    local python
    python=$(find_python)
    # Debian and Ubuntu ship this part of Python apart.
    if ! "$python" -I -c 'import ensurepip' 2>/dev/null; then
        apt_install "$("$python" -I -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
    fi
    say "making a virtual environment in $venv"
    "$python" -I -m venv --clear "$venv"
}

# Takes the extras to install, such as "[dev]".
prepare() {
    local stamp="$venv/.installed$1" wanted
    wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"
    if [ "$(uname -s)" = Linux ] && ! command -v bwrap >/dev/null; then
        say "bubblewrap, which makes the sandbox, is missing"
        apt_install bubblewrap || say "going on without it: no tool will run in a sandbox"
    fi
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        "$venv/bin/python" -I -m pip --version >/dev/null 2>&1 || make_venv
        say "installing Twogate and its dependencies"
        "$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check \
            --constraint "$root/constraints.txt" --editable "$root$1"
        # pip compiles no editable source, and a sandbox cannot cache the modules that it runs.
        "$venv/bin/python" -I -m compileall -q "$root"/{gateway,audit,policies}
        echo "$wanted" >"$stamp"
    fi
    export PATH="$venv/bin:$PATH"
} >&2 </dev/null

# The quick tests come first, since this runs at every start.
apparmor_is_in_the_way() {
    [ "$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ] &&
        ! /usr/bin/bwrap --unshare-all --ro-bind / / /bin/true 2>/dev/null &&
        [[ $("$venv/bin/twogate" doctor --json 2>/dev/null) == *'"cause": "apparmor"'* ]]
}

offer_apparmor_profile() {
    local profile=$root/deploy/apparmor/twogate-bwrap target=/etc/apparmor.d/twogate-bwrap answer=
    apparmor_is_in_the_way || return 0
    say "AppArmor keeps bubblewrap from making a sandbox. These commands allow it:"
    printf '  sudo install -m 644 %q %s\n' "$profile" "$target"
    printf '  sudo apparmor_parser --replace %s\n' "$target"
    # An agent that starts this as its server has the terminal too, and is reading the keys.
    if [ -t 2 ] && (: </dev/tty) 2>/dev/null; then
        read -r -p "twogate: run them now? [y/N] " answer </dev/tty || true
    fi
    case $answer in
        [yY] | [yY][eE][sS])
            as_root install -m 644 "$profile" "$target" &&
                as_root apparmor_parser --replace "$target" && return
            ;;
    esac
    say "going on without the profile: no tool will run in a sandbox"
} >&2 </dev/null
