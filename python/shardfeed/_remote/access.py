"""Chooses a service's endpoint and credentials, from the options, the environment and profiles. It makes no request."""

import importlib.util
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from shardfeed._errors import AccessError, InvalidError
from shardfeed._util.extras import import_extra
from shardfeed._util.text import quote

from .options import Options, setting_name


class Service(NamedTuple):
    # How its environment variables begin.
    variables: str
    endpoint: str
    # Any of these says who the user is, if it has what it `_NEEDS`.
    identities: tuple[str, ...]
    # These go with one of those.
    companions: tuple[str, ...]
    # What the firmware of its provider's machines calls their maker.
    maker: str
    # How to give credentials.
    advice: str


SERVICES = {
    "s3": Service(
        "AWS_",
        "aws_endpoint",
        ("aws_access_key_id", "aws_secret_access_key", "aws_web_identity_token_file"),
        ("aws_session_token", "aws_role_arn"),
        "amazon",
        "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    ),
    "gs": Service(
        "GOOGLE_",
        "google_base_url",
        (
            "google_service_account",
            "google_service_account_key",
            "google_application_credentials",
            "google_bearer_token",
        ),
        (),
        "google",
        "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`",
    ),
    "az": Service(
        "AZURE_",
        "azure_storage_endpoint",
        (
            *("azure_storage_account_key", "azure_storage_sas_key", "azure_storage_token"),
            *("azure_storage_client_secret", "azure_federated_token_file", "azure_use_azure_cli"),
            "azure_storage_use_emulator",
        ),
        (),
        "microsoft",
        "Set AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN, or AZURE_USE_AZURE_CLI=true",
    ),
}
# Without these beside it, the library would pass over a setting and ask the metadata service.
_NEEDS = {
    "aws_web_identity_token_file": ("aws_role_arn",),
    "aws_container_credentials_full_uri": ("aws_container_authorization_token_file",),
    "azure_storage_client_secret": ("azure_storage_client_id", "azure_storage_tenant_id"),
    "azure_federated_token_file": ("azure_storage_client_id", "azure_storage_tenant_id"),
}
FIRMWARE = Path("/sys/class/dmi/id")
# A profile with one of these has credentials, or a way to get them.
_IN_PROFILE = {"aws_access_key_id", "role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"}
_CONTAINER = {"aws_container_credentials_relative_uri", "aws_container_credentials_full_uri"}
_CONNECTION_STRING = {
    "AccountName": "azure_storage_account_name",
    "AccountKey": "azure_storage_account_key",
    "SharedAccessSignature": "azure_storage_sas_key",
    "BlobEndpoint": "azure_storage_endpoint",
}


@dataclass
class Access:
    settings: dict[str, str] = field(repr=False)
    # Prints the credentials, if they are a profile's.
    command: list[str] = field(default_factory=list)
    endpoint: str = ""


def _is_true(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true", "on", "yes", "y")


def _has(settings: dict[str, str], name: str) -> bool:
    if "_use_" in name:
        return _is_true(settings.get(name))
    return all(settings.get(each) for each in (name, *_NEEDS.get(name, ())))


def _has_identity(service: Service, settings: dict[str, str]) -> bool:
    is_anonymous = any(name.endswith("_skip_signature") and _is_true(value) for name, value in settings.items())
    return is_anonymous or any(_has(settings, name) for name in service.identities)


def _from_environment(name: str) -> dict[str, str]:
    service, settings = SERVICES[name], {}
    if name == "az":
        parts = (part.partition("=") for part in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
        settings = {_CONNECTION_STRING[key]: value for key, _, value in parts if key in _CONNECTION_STRING}
    for variable, value in os.environ.items():
        setting = value and variable.startswith(service.variables) and setting_name(name, variable)
        if setting and not setting.endswith(("_bucket", "_container_name")):
            settings[setting] = value
    return settings


def _profile(name: str | None, *, needed: bool) -> dict[str, Any]:
    """The entries of an AWS profile. Unless it is named or `needed`, they are read only if botocore is there."""
    files = [
        os.path.exists(os.path.expanduser(os.environ.get(variable, usual)))
        for variable, usual in (
            ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
            ("AWS_CONFIG_FILE", "~/.aws/config"),
        )
    ]
    if not (name or (needed and files[0])) and not (any(files) and importlib.util.find_spec("botocore")):
        return {}
    session = import_extra("botocore.session", "aws", "reading an AWS profile")
    try:
        return dict(session.Session(profile=name).get_scoped_config())
    except sys.modules["botocore.exceptions"].BotoCoreError as error:
        raise InvalidError(f"cannot read the AWS profile {quote(name or 'default')}: {error}.") from None


def _add_profile(access: Access, options: Options) -> None:
    settings, name = (
        access.settings,
        options.profile or os.getenv("AWS_DEFAULT_PROFILE") or os.getenv("AWS_PROFILE") or None,
    )
    needed = not _has_identity(SERVICES["s3"], settings)
    profile = _profile(name, needed=needed)
    usual = settings.pop("aws_default_region", None) or profile.get("region")
    if region := settings.get("aws_region", usual):
        settings["aws_region"] = region
    if endpoint := profile.get("endpoint_url"):
        settings.setdefault("aws_endpoint", endpoint)
    if needed and not _IN_PROFILE.isdisjoint(profile):
        # By its path, so that the package need not be imported.
        access.command = [sys.executable, "-P", str(Path(__file__).with_name("aws_profile.py")), name or "default"]


def _is_providers_machine(service: Service) -> bool:
    """Elsewhere no metadata service answers, and asking one would only turn a clear error into a slow one."""
    for name in ("sys_vendor", "bios_version", "product_name"):
        with suppress(OSError):
            if service.maker in (FIRMWARE / name).read_text(errors="replace").lower():
                return True
    return False


def _has_ambient_identity(name: str, access: Access, options: Options) -> bool:
    """Whether the library would find credentials by itself: in gcloud's file, or at the machine's metadata service."""
    if name == "gs" and os.path.exists(os.path.expanduser("~/.config/gcloud/application_default_credentials.json")):
        return True
    if options.instance_credentials is not None:
        return options.instance_credentials
    if any(_has(access.settings, each) for each in (*_CONTAINER, "azure_msi_endpoint")):
        return True
    is_off = access.endpoint.startswith("http:") or (name == "s3" and _is_true(os.getenv("AWS_EC2_METADATA_DISABLED")))
    return not is_off and _is_providers_machine(SERVICES[name])


def _check_endpoint(endpoint: str) -> None:
    parts = urlsplit(endpoint)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
        raise InvalidError(
            "the endpoint must be a URL such as https://storage.example.com, with no password or query in it."
        )


def choose_access(name: str, options: Options, url: str) -> Access:
    """`name` is the service's. Options come before the environment, and that before profiles and the machine's role."""
    if name not in SERVICES:
        return Access(options.settings)
    service, given, found = SERVICES[name], options.settings, _from_environment(name)
    if options.profile or _has_identity(service, given):
        # One user's key does not go with another's token.
        theirs = (*service.identities, *service.companions, "_skip_signature")
        found = {setting: value for setting, value in found.items() if not setting.endswith(theirs)}
    if len({each["azure_storage_account_name"] for each in (found, given) if "azure_storage_account_name" in each}) > 1:
        found.pop(service.endpoint, None)  # it is another account's
    for settings in (found, given):
        if "aws_endpoint_url_s3" in settings:
            settings["aws_endpoint"] = settings.pop("aws_endpoint_url_s3")
    access = Access(found | given)
    if name == "s3":
        _add_profile(access, options)
    if endpoint := access.settings.get(service.endpoint):
        _check_endpoint(endpoint)
        access.endpoint = endpoint
    if not (access.command or _has_identity(service, access.settings) or _has_ambient_identity(name, access, options)):
        pickled = " Those in storage_options are left out of a pickle." if options.secrets else ""
        raise AccessError(
            f'found no credentials for {url}.{pickled} {service.advice}. For public data, pass storage_options={{"anon": '
            f"True}} or set {service.variables}SKIP_SIGNATURE=true."
        )
    return access
