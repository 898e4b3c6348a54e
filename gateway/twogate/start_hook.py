"""The script that a hook and a wrapper run, by `launch.hook_argv`. Python compiles it each time."""

import sys

if __name__ == "__main__":
    sys.path.append(__file__[: -len("/twogate/start_hook.py")])  # the wrapper does without `os`
    if sys.argv[2:3] == ["--run"]:
        from posix import _exit

        from twogate.entrances.hooks import wrapper

        status = wrapper.main(*sys.argv[3:])
    else:
        from os import _exit

        from twogate.entrances.hooks import client

        status = client.main(sys.argv[2:])
    _exit(status)  # both write unbuffered, and leave nothing to tidy
