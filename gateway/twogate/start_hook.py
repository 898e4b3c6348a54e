"""The script that a hook and a wrapper run, by `launch.hook_argv`. Python compiles it each time."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(__file__)))
    if sys.argv[2:3] == ["--run"]:
        from twogate.entrances.hooks import wrapper

        status = wrapper.main(*sys.argv[3:])
    else:
        from twogate.entrances.hooks import client

        status = client.main(sys.argv[2:])
    os._exit(status)  # both write unbuffered, and leave nothing to tidy
