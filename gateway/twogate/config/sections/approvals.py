"""The `approvals` section."""

from twogate.config.sections.network import private_url, signing_secret
from twogate.config.settings import ApprovalSettings, Webhook
from twogate.config.values import Value


def read_approvals(section: Value) -> ApprovalSettings:
    readers = {
        "wait": Value.duration,
        "expires": Value.time_limit,
        "webhook": _webhook,
        "elicit": Value.flag,
    }
    return ApprovalSettings(**section.fields(readers))


def _webhook(section: Value) -> Webhook:
    readers = {"url": private_url, "secret": signing_secret}
    return Webhook(**section.fields(readers, required=readers))
