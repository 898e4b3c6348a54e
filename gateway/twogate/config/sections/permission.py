"""The `policy` and `approvals` sections, which say whether a call may run."""

from pathlib import Path

from twogate.config.packs import rule_ids, shipped_packs
from twogate.config.sections.network import private_url, signing_secret, split_web_url
from twogate.config.settings import ApprovalSettings, OpaSettings, PolicySettings, Webhook
from twogate.config.values import Value
from twogate.model import Decision


def read_policy(section: Value) -> PolicySettings:
    readers = {
        "packs": lambda value: value.each(lambda pack: pack.choice(shipped_packs(), "pack")),
        "paths": lambda value: value.each(_existing_path),
        "default": lambda value: Decision(value.choice(("ask", "deny"))),
        "disable": lambda value: value.each(_pack_rule),
        "opa": _opa,
    }
    return PolicySettings(**section.fields(readers))


def _existing_path(value: Value) -> Path:
    if not value.files.leads_somewhere(path := value.path()):
        value.fail(f"{value.shown} does not exist (relative paths start at {value.file.parent})")
    return path


def _pack_rule(value: Value) -> str:
    if value.text() == "self-protection":
        value.fail("self-protection is always on")
    return value.choice(rule_ids(), "pack rule")


def _opa(section: Value) -> OpaSettings:
    readers = {"url": _url, "token": Value.text, "push": Value.flag, "insecure": Value.flag}
    keys = section.fields(readers)
    if "url" not in keys:
        section.fail("`url` is missing: say where OPA listens, as in http://127.0.0.1:8181")
    keys["token"] = keys.get("token", "").strip()
    if not (keys["token"].isascii() and keys["token"].isprintable()):
        section.fail("the token holds a character that cannot be sent in a header")
    if not keys.pop("insecure", False) and not keys["token"]:
        section.fail(
            "there is no token, and an OPA without one takes policies from whatever can reach it. "
            "Set `token`, or accept that with `insecure: true`"
        )
    return OpaSettings(**keys)


def _url(value: Value) -> str:
    text = value.word().strip().rstrip("/")
    if not (url := split_web_url(text)):
        value.expected("an http or https URL, such as http://127.0.0.1:8181")
    if url.username is not None or url.query or url.fragment:
        value.fail("a URL here takes no user, password, query or fragment")
    return text


def read_approvals(section: Value) -> ApprovalSettings:
    return section.read_as(ApprovalSettings, wait=Value.duration, webhook=_webhook)


def _webhook(section: Value) -> Webhook:
    return section.read_as(Webhook, url=private_url, secret=signing_secret)
