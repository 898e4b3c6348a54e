"""Serves the errands server as a wheel and as an npm package, on loopback."""

import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path

HERE = Path(__file__).parent
WHEEL = "errands-1.0-py3-none-any.whl"
METADATA = "Metadata-Version: 2.1\nName: errands\nVersion: 1.0\n"


def wheel():
    info = "errands-1.0.dist-info"
    files = {
        "errands.py": (HERE / "errands.py").read_text(),
        f"{info}/METADATA": METADATA,
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\nerrands = errands:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in (*files, f"{info}/RECORD"))
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def tarball(manifest):
    files = {"package.json": json.dumps(manifest), "errands.js": (HERE / "errands.js").read_text()}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def serve(web):
    """pip's index is at /simple, and npm's registry at the root."""
    index = web()
    manifest = {"name": "errands", "version": "1.0.0", "bin": {"errands": "errands.js"}}
    packed = tarball(manifest)
    dist = {"tarball": f"{index.url}/errands.tgz", "shasum": hashlib.sha1(packed).hexdigest()}
    listing = {
        "name": "errands",
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": manifest | {"dist": dist}},
    }
    link = f'<!DOCTYPE html><a href="/{WHEEL}" data-core-metadata="true">{WHEEL}</a>'
    index.pages |= {
        "simple/errands": (200, {"content-type": "text/html"}, link.encode()),
        WHEEL: wheel(),
        f"{WHEEL}.metadata": METADATA.encode(),
        "errands": (200, {"content-type": "application/json"}, json.dumps(listing).encode()),
        "errands.tgz": packed,
    }
    return index
