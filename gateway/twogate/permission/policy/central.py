"""A policy in a centrally managed OPA: what its bundle holds, and how it is queried."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any
from urllib.parse import quote

from twogate.config.settings import OpaSettings
from twogate.diagnostics import log
from twogate.errors import ConfigError, GatewayError
from twogate.model import Action, Decision, JsonObject, Verdict
from twogate.permission.engines.opa.client import Client, HungUpError, RefusedError
from twogate.permission.policy.active import Policy
from twogate.permission.policy.policy_set import PolicySet, digest_of
from twogate.permission.policy.query import QueriedRule, Query, options_of
from twogate.permission.rego.syntax import Names

_FORMAT = 1
_KEPT_BUNDLES = 8
_HOME = "twogate_gateway"
# One query gives the answers and says whose they are, so a new bundle cannot come in between.
# OPA lets nothing but the bundle itself write beneath the roots of its manifest.
_ENTRY = """package twogate_gateway

verdict := {
	"answers": [answers | input.withheld],
	"digest": data.twogate_gateway.bundle.digest,
	"bundle": [data.twogate_gateway.bundle | not data.twogate_gateway.bundle.digest in input.known],
	"manifests": [manifest |
		manifest := data.system.bundles[_].manifest
		every root in data.twogate_gateway.bundle.roots { owns(manifest, root) }
	],
}

owns(manifest, root) if object.get(manifest, "roots", [""])[_] in {root, ""}
"""


def bundle_content(chosen: PolicySet) -> tuple[dict[str, str], JsonObject, list[str]]:
    """Return a bundle's modules by name, its data and its roots. None of it names this machine."""
    names = Names(chosen.modules)
    tops = {_HOME, "twogate", *chosen.data}
    for module in chosen.modules:
        # What the policy only reads is claimed too, or OPA's other data could sway a verdict.
        read = (ref for rule in module.definitions for ref, _ in names.references(rule))
        tops.update(ref[1] for ref in (module.package, *read) if ref[1:] and ref[1])
    if "system" in tops:
        raise ConfigError("a bundle's policy may neither define nor read data.system, OPA's own")
    roots = sorted(quote(top, safe="") for top in tops)
    places = {str(module.source.origin): module.source.name for module in chosen.modules}
    asked = []
    for rule in chosen.query.asked:
        file, _, line = rule.place.rpartition(":")
        asked.append([rule.package, rule.decision, f"{places[file]}:{line}"])
    about = {
        "format": _FORMAT,
        "digest": chosen.digest,
        "files": dict(chosen.files),
        "options": chosen.options,
        "asked": asked,
        "roots": roots,
    }
    modules = {module.source.name: module.source.text for module in chosen.program}
    return modules | {"entry": _ENTRY}, chosen.data | {_HOME: {"bundle": about}}, roots


@dataclass(frozen=True)
class _Bundle:
    digest: str
    files: Mapping[str, str]
    options: JsonObject
    query: Query


class CentralPolicy(Policy):
    """The policy of whichever bundle OPA holds now.

    `digest`, `files` and `options` follow the bundle, and are empty until OPA has answered.
    """

    def __init__(self, settings: OpaSettings, time_limit: float, local: JsonObject) -> None:
        self._client, self._local = Client(settings, time_limit), local
        self._bundles: dict[str, _Bundle] = {}
        self._parsed: tuple[str, PolicySet | None] = ("", None)
        self.engine = "opa"
        self.digest, self.files, self.options = "", {}, {}

    async def probe(self) -> None:
        await self._consult({})

    async def policy_set(self) -> PolicySet | None:
        """While OPA is away, this is the last bundle that it held."""
        with suppress(GatewayError):
            await self.probe()
        if (digest := self.digest) != self._parsed[0]:
            try:
                chosen = await PolicySet.from_files(self.files, self.options, for_opa=True)
            except (ConfigError, GatewayError) as error:
                log.error(f"every tool is listed, since the bundle cannot be read here: {error}")
                chosen = None
            self._parsed = digest, chosen
        return self._parsed[1]

    def sources_of(self, digest: str) -> tuple[Mapping[str, str], JsonObject]:
        if digest not in self._bundles:
            raise GatewayError("the bundle changed too often for its decision to be recorded")
        return self._bundles[digest].files, self._bundles[digest].options

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _decide(self, actions: Sequence[Action], document: JsonObject) -> Verdict:
        bundle, revision, answers = await self._consult(document)
        if not answers:
            raise GatewayError("the policy failed: the bundle's query is undefined")
        return Verdict(bundle.query.read(actions, answers[0]), bundle.digest, revision)

    async def _consult(self, document: JsonObject) -> tuple[_Bundle, str, list[Any]]:
        """Query OPA. Return the bundle that answered, its revision, and the answers."""
        known = dict(self._bundles)
        reply = await self._ask(document | {"known": list(known)})
        try:
            verdict = reply["result"]
            if not verdict["manifests"]:
                raise GatewayError(
                    f"{self._client.name} holds Twogate's policy, but not as a bundle that owns "
                    "its roots, so anything could change it; load it with --bundle or `bundles:`"
                )
            revision = str(verdict["manifests"][0].get("revision", ""))
            bundle = known.get(verdict["digest"]) or self._read(verdict["bundle"][0])
            answers = verdict["answers"]
        except (LookupError, TypeError, ValueError):
            raise GatewayError(
                f"{self._client.name} holds no bundle from `twogate policy bundle`"
            ) from None
        others = [item for item in self._bundles.items() if item[0] != bundle.digest]
        self._bundles = dict([*others, (bundle.digest, bundle)][-_KEPT_BUNDLES:])
        self.digest, self.files, self.options = bundle.digest, bundle.files, bundle.options
        return bundle, revision, answers

    async def _ask(self, document: JsonObject) -> Any:
        try:
            with suppress(HungUpError):
                return await self._client.ask(f"{_HOME}.verdict", document)
            return await self._client.ask(f"{_HOME}.verdict", document)
        except RefusedError as error:
            raise GatewayError(f"the policy failed: {error.as_config_error({})}") from None

    def _read(self, about: JsonObject) -> _Bundle:
        if about["format"] != _FORMAT:
            raise GatewayError(f"{self._client.name} holds a bundle from a later Twogate")
        if digest_of(about["files"], about["options"]) != about["digest"]:
            raise GatewayError(f"{self._client.name} holds a bundle that its digest does not fit")
        options = options_of(about["options"]["default"], about["options"].get("disable", ()))
        if self._local not in (options, options_of()):
            log.warning("policy.default and policy.disable are the bundle's", **options)
        asked = [
            QueriedRule(tuple(name), Decision(rule), place) for name, rule, place in about["asked"]
        ]
        files = MappingProxyType(about["files"])
        return _Bundle(about["digest"], files, about["options"], Query(asked, options))
