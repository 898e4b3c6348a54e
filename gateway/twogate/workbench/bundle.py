"""Writes the policy as an OPA bundle, for a centrally managed OPA."""

import gzip
import io
import json
import os
import tarfile
from pathlib import Path

from twogate.config.settings import Settings
from twogate.errors import UsageError
from twogate.permission.policy.central import bundle_content
from twogate.permission.policy.policy_set import PolicySet
from twogate_audit.atomic import atomic_write


async def write_bundle(settings: Settings, output: Path, revision: str | None) -> str:
    """Write the bundle, and return the policy's digest, which is also the default revision.

    The same policy and revision always give the same bytes.
    """
    if revision is not None and not (revision.strip() and revision.isprintable()):
        raise UsageError("a revision is one line of text, such as a commit's id")
    chosen = await PolicySet.read(settings.policy, for_opa=True)
    modules, data, roots = bundle_content(chosen)
    manifest = {"revision": revision or chosen.digest, "roots": roots, "rego_version": 1}
    # OPA takes a file for a module only by this ending, in lower case.
    files = {f"{name.removesuffix('.rego')}.rego": text for name, text in modules.items()}
    files[".manifest"] = json.dumps(manifest, sort_keys=True)
    files["data.json"] = json.dumps(data, sort_keys=True)
    try:
        if output.exists() and not output.is_file():
            raise UsageError(f"{output} is not a file; name the bundle, as in bundle.tar.gz")
        # Atomically, since a server may be handing the file out.
        with atomic_write(Path(os.path.realpath(output)), mode=0o666) as draft:
            draft.write(_archive(files))
    except OSError as error:
        raise UsageError(f"{output} cannot be written: {error.strerror}") from error
    return chosen.digest


def _archive(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w") as archive,
    ):
        for name, text in sorted(files.items()):
            entry, content = tarfile.TarInfo(name), text.encode()
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
