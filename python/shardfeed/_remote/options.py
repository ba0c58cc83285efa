"""Checks `storage_options=`, and sets its secrets apart."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shardfeed import _native
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._util.text import quote

from .secrets import Secrets

StorageOptions = Mapping[str, Any] | None

# The names that fsspec, boto3 and the services' own tools have for a setting.
_ALIASES = {
    "s3": {"key": "access_key_id", "secret": "secret_access_key", "region_name": "region"},
    "gs": {"endpoint": "base_url", "endpoint_url": "base_url"},
    "az": {"endpoint_url": "endpoint", "azure_storage_account": "account_name", "azure_storage_key": "account_key"},
}
_FOR_ALL = {"anon": "skip_signature"}
_OWN = {"timeout": float, "retry_timeout": float, "follow_redirects": bool, "instance_credentials": bool}
# A setting whose name has none of these endings counts as a secret.
_PUBLIC = (
    *("_endpoint", "_endpoint_url_s3", "_base_url", "_region", "_account_name", "_skip_signature", "_request_payer"),
    *("_hosted_style_request", "_express", "_server_side_encryption", "_unsigned_payload", "_checksum_algorithm"),
    *("_service_account", "_application_credentials", "_token_file", "_role_arn", "_use_azure_cli", "_use_emulator"),
)
# A longer wait is none that anyone means.
LONGEST_WAIT = 1e6


def is_secret(setting: str) -> bool:
    return not setting.endswith(_PUBLIC)


def setting_name(service: str, name: str) -> str | None:
    name = name.lower()
    return _native.setting_name(service, (_FOR_ALL | _ALIASES.get(service, {})).get(name, name))


@dataclass(frozen=True)
class Options:
    # The service's settings, by their one name.
    public: dict[str, str] = field(default_factory=dict)
    secrets: Secrets | None = None
    profile: str | None = None
    # The seconds for which the server may be silent, and for which a request is made again.
    timeout: float = 20
    retry_timeout: float = 120
    follow_redirects: bool = False
    # None leaves it to the kind of machine.
    instance_credentials: bool | None = None

    @property
    def settings(self) -> dict[str, str]:
        return self.public | (self.secrets.values if self.secrets else {})


def _own(name: str, value: Any) -> Any:
    if _OWN[name] is bool and isinstance(value, bool):
        return value
    if _OWN[name] is float and type(value) in (int, float) and not math.isnan(value) and value > 0:
        return min(value, LONGEST_WAIT)
    raise WrongTypeError(
        f"storage_options: {name} takes {'True or False' if _OWN[name] is bool else 'a number of seconds above 0'}."
    )


def parse_options(service: str, given: StorageOptions) -> Options:
    """No message shows a value, since it may be a secret in the wrong place."""
    if not isinstance(given or {}, Mapping) or not all(isinstance(name, str) for name in given or {}):
        raise WrongTypeError('storage_options takes a dict, such as {"region": "eu-west-1"}.')
    own: dict[str, Any] = {}
    settings: dict[str, str] = {}
    for name, value in (given or {}).items():
        if value is None or name.lower().endswith("allow_http"):  # an endpoint says that itself
            continue
        if name in _OWN:
            own[name] = _own(name, value)
        elif service == "s3" and name in ("profile", "profile_name"):
            own["profile"] = str(value)
        elif not (setting := setting_name(service, name)) or setting.endswith(("_bucket", "_container_name")):
            raise InvalidError(
                f"storage_options has {quote(name)}, which is no setting for {service}://. "
                "Give each by itself, as in endpoint_url and region; docs/cloud.md lists them."
            )
        elif isinstance(value, Mapping | list | tuple | bytes):
            raise WrongTypeError(f"storage_options: {name} takes text, or True or False.")
        else:
            settings[setting] = str(value).lower() if isinstance(value, bool) else str(value)
    secrets = {name: value for name, value in settings.items() if is_secret(name)}
    public = {name: value for name, value in settings.items() if name not in secrets}
    return Options(public, Secrets.of(secrets) if secrets else None, **own)
