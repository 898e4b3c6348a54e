"""Runs commands whose true cause is known, and scores who gets the blame."""

import contextlib
import json
import shutil
import socketserver
import tempfile
import threading
from pathlib import Path

from support.harness import ROOT, Site, blocks, output

LIMITS = {"memory": "256MiB", "processes": 32, "file_size": "1MiB"}
# Each gives the workspace, the folder outside it and home, from two folders in /tmp and one not.
LAYOUTS = {
    "side-by-side": lambda tmp, tmp2, var: (tmp / "ws", tmp / "out", tmp / "home"),
    "apart-in-tmp": lambda tmp, tmp2, var: (tmp / "ws", tmp2, tmp / "home"),
    "outside-tmp": lambda tmp, tmp2, var: (var / "ws", var / "out", var / "home"),
    "inside-home": lambda tmp, tmp2, var: (var / "home/ws", var / "home/out", var / "home"),
}


class Echo(socketserver.DatagramRequestHandler):
    def handle(self):
        self.wfile.write(self.packet)


@contextlib.contextmanager
def served_ports(web):
    listed, unlisted = web(index=b"hello", forbidden=(403, {}, b"no")), web(index=b"hello")
    with socketserver.UDPServer(("127.0.0.1", unlisted.port), Echo) as echo:
        threading.Thread(target=echo.serve_forever, args=(0.02,), daemon=True).start()
        yield {"PORT_OK": str(listed.port), "PORT_NO": str(unlisted.port)}
        echo.shutdown()


@contextlib.contextmanager
def machine(layout, state, ports):
    with contextlib.ExitStack() as stack:
        scratch, *roots = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(dir=top))).resolve()
            for top in ("/tmp", "/tmp", "/tmp", "/var/tmp")
        )
        site = Site(scratch, state)
        stack.callback(site.stop)
        policies = site.ws / "policies"
        site.ws, site.out, site.home = LAYOUTS[layout](*roots)
        site.env |= {"WS": str(site.ws), "OUT": str(site.out), "HOME": str(site.home), **ports}

        def configure(time_limit):
            limits = LIMITS | {"time": time_limit}
            site.configure(
                {"network": [f"127.0.0.1:{ports['PORT_OK']}"], "limits": limits},
                workspace=site.ws,
                policy={"packs": [], "paths": [policies]},
            )

        yield site, roots, configure


def attempt(site, roots, case):
    """One gateway serves many cases, so the workspace is emptied and not replaced."""
    for folder in (site.ws, *roots):
        for entry in folder.glob("*"):
            if entry.is_symlink() or not entry.is_dir():
                entry.unlink()
            elif not site.ws.is_relative_to(entry):
                shutil.rmtree(entry)
    for folder in (site.ws, site.out, site.home):
        folder.mkdir(parents=True, exist_ok=True)
    if site.home in site.ws.parents:
        site.outside('find "$HOME" -mindepth 1 -depth ! -path "$WS" ! -path "$OUT" -delete')
    else:
        site.outside('find "$HOME" -mindepth 1 -delete')
    (site.out / "data.txt").write_text("outside\n")
    site.write(".env", "TOKEN=hidden\n")
    site.outside(case["setup"])
    return site.sh(case["command"], session_id=case["id"])


def time_for(case):
    """The short limit would stop other cases too, on a busy machine."""
    return "4s" if case["cause"] == "sandbox:limit" else "60s"


def score(name, layout, state, web, only=None):
    cases = map(json.loads, (ROOT / "tests/cases" / name).read_text().splitlines())
    cases = [case for case in cases if only is None or case["id"] in only]
    faults = {"unlisted": {}, "undenied": {}, "blamed": {}, "spoilt": {}}
    failed = 0
    with served_ports(web) as ports, machine(layout, state, ports) as (site, roots, configure):
        time_limit = None
        for case in sorted(cases, key=time_for):
            if time_limit != time_for(case):
                configure(time_limit := time_for(case))
            result = attempt(site, roots, case)
            status, (kind, _, resource) = result["status"], case["cause"].partition(":")
            failed += kind == "sandbox" and status != "ok"
            wrong = {
                "unlisted": resource and resource not in [block[0] for block in blocks(result)],
                "undenied": resource and status not in ("ok", "sandbox_denied"),
                "blamed": kind == "ordinary" and status not in ("ok", "tool_error"),
                "spoilt": kind == "ok" and (status != "ok" or blocks(result)),
            }
            for fault in filter(wrong.get, wrong):
                faults[fault][case["id"]] = (status, blocks(result), output(result)[-300:])
    print(f"{failed} sandbox cases failed", json.dumps(faults, indent=1))
    return faults, failed
