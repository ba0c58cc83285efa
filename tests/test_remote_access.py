"""The choice of endpoints and credentials. Nothing here makes a request."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import shardfeed as sf
from shardfeed._convert.workers import _WithSecrets
from shardfeed._remote import access
from shardfeed._remote.url import locate

KEYS = {"AWS_ACCESS_KEY_ID": "env-user", "AWS_SECRET_ACCESS_KEY": "env-secret"}


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """One without credentials, from a maker that a test may write into `sys_vendor`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(access, "FIRMWARE", tmp_path)


@pytest.fixture
def chosen(monkeypatch):
    def choose(scheme, options=None, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            url = locate(f"{scheme}://bucket/a.sf", options)
            assert url.native  # the library accepts them
            return url._access

    return choose


@pytest.fixture
def profiles(monkeypatch):
    Path("credentials").write_text("[default]\naws_access_key_id = usual\naws_secret_access_key = usual-secret\n")
    printed = json.dumps({"Version": 1, "AccessKeyId": "made", "SecretAccessKey": "made-secret", "SessionToken": "t"})
    Path("keys.json").write_text(printed)
    Path("config").write_text(
        "[default]\nregion = eu-west-1\n[profile lab]\nregion = ap-south-1\nendpoint_url = http://127.0.0.1:1\n"
        "credential_process = cat keys.json\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")
    monkeypatch.setenv("AWS_CONFIG_FILE", "config")


def test_options_come_before_the_environment_and_keys_are_never_mixed(chosen):
    variables = KEYS | {
        "AWS_SESSION_TOKEN": "env-token",
        "AWS_DEFAULT_REGION": "r1",
        "AWS_ENDPOINT_URL_S3": "https://one.test",
    }
    assert chosen(
        "s3", AWS_ENDPOINT_URL="https://all.test", AWS_PAGER="less", AWS_BUCKET="other", **variables
    ).settings == {
        "aws_access_key_id": "env-user",
        "aws_secret_access_key": "env-secret",
        "aws_session_token": "env-token",
        "aws_region": "r1",
        "aws_endpoint": "https://one.test",
    }
    given = {"key": "user", "secret": "secret", "endpoint_url": "https://two.test", "region_name": "r2", "token": None}
    assert chosen("s3", given, AWS_SKIP_SIGNATURE="true", **variables).settings == {
        "aws_access_key_id": "user",
        "aws_secret_access_key": "secret",
        "aws_region": "r2",
        "aws_endpoint": "https://two.test",
    }


def test_profiles(chosen, profiles):
    def keys_of(found):
        return json.loads(subprocess.run(found.command, capture_output=True, check=True).stdout)

    usual, lab = chosen("s3"), chosen("s3", AWS_PROFILE="lab")
    assert usual.settings == {"aws_region": "eu-west-1"} and keys_of(usual)["key"] == "usual"
    assert lab.endpoint == "http://127.0.0.1:1" and keys_of(lab) == {
        "key": "made",
        "secret": "made-secret",
        "token": "t",
    }
    assert not chosen("s3", **KEYS).command and chosen("s3", **KEYS).settings["aws_region"] == "eu-west-1"
    assert chosen("s3", {"profile": "lab"}, **KEYS) == lab
    with pytest.raises(ValueError, match='cannot read the AWS profile "absent"'):
        chosen("s3", {"profile": "absent"})


def test_a_profile_is_not_passed_over_for_lack_of_botocore(chosen, profiles, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(ImportError, match=r"shardfeed\[aws\]"):
        chosen("s3")


@pytest.mark.parametrize(("scheme", "maker"), [("s3", "Amazon EC2"), ("gs", "Google"), ("az", "Microsoft Corporation")])
def test_a_metadata_service_is_asked_only_on_its_providers_machines(chosen, monkeypatch, scheme, maker):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "account")
    missing = pytest.raises(PermissionError, match=f"found no credentials for {scheme}://bucket/a.sf.*anon")
    Path("sys_vendor").write_text("LENOVO")
    with missing:
        chosen(scheme)
    chosen(scheme, {"instance_credentials": True}), chosen(scheme, {"anon": True})
    Path("sys_vendor").write_text(maker)
    chosen(scheme)
    for options in ({"instance_credentials": False}, {"endpoint": "http://127.0.0.1:1"}):
        with missing:
            chosen(scheme, options)
    if scheme == "s3":
        with missing:
            chosen(scheme, AWS_EC2_METADATA_DISABLED="true")


def test_the_usual_variables_of_google_and_azure(chosen):
    user = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}
    Path("key.json").write_text(json.dumps(user))
    assert chosen("gs", GOOGLE_APPLICATION_CREDENTIALS="key.json").settings == {
        "google_application_credentials": "key.json"
    }
    expected = {"azure_storage_account_name": "lab", "azure_storage_account_key": "a2V5cw=="}
    assert chosen("az", AZURE_STORAGE_ACCOUNT="lab", AZURE_STORAGE_KEY="a2V5cw==").settings == expected
    text = "DefaultEndpointsProtocol=http;AccountName=lab;AccountKey=a2V5cw==;BlobEndpoint=http://127.0.0.1:1/lab;"
    assert chosen("az", AZURE_STORAGE_CONNECTION_STRING=text).settings == expected | {
        "azure_storage_endpoint": "http://127.0.0.1:1/lab"
    }


@pytest.mark.parametrize(
    ("scheme", "variable", "value"),
    [
        ("s3", "AWS_WEB_IDENTITY_TOKEN_FILE", "token"),
        ("s3", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:1"),
        ("az", "AZURE_USE_AZURE_CLI", "False"),
        ("az", "AZURE_CLIENT_SECRET", "secret"),
    ],
)
def test_half_a_login_does_not_lead_to_the_metadata_service(chosen, scheme, variable, value):
    with pytest.raises(PermissionError, match="found no credentials"):
        chosen(scheme, AZURE_STORAGE_ACCOUNT="lab", **{variable: value})


def test_one_accounts_token_does_not_go_to_anothers_endpoint(chosen):
    text = "AccountName=a;AccountKey=a2V5cw==;BlobEndpoint=http://127.0.0.1:1/a"
    found = chosen("az", {"account_name": "b", "sas_token": "sig=1"}, AZURE_STORAGE_CONNECTION_STRING=text)
    assert found.settings == {"azure_storage_account_name": "b", "azure_storage_sas_key": "sig=1"}


def test_a_worker_is_sent_only_the_secrets_of_its_task():
    own, other = (
        locate("s3://bucket/a.sf", {"key": "user", "secret": name}) for name in ("own-secret", "other-secret")
    )
    sent = pickle.dumps(_WithSecrets(str, own))
    assert b"own-secret" in sent and b"other-secret" not in sent + pickle.dumps(other)


def test_every_name_in_the_tables_is_the_librarys_own():
    for scheme, service in access.SERVICES.items():
        names = (service.endpoint, *service.identities, *service.companions)
        names += tuple(each for name in names for each in access._NEEDS.get(name, ()))
        assert tuple(access.setting_name(scheme, name) for name in names) == names
    assert all(access.setting_name("s3", name) == name for name in access._CONTAINER)


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("https://me:hush-hush@127.0.0.1:1/a.sf", {}, "a user's name or a query"),
        ("https://127.0.0.1:1/a.sf?sig=hush-hush", {}, "a user's name or a query"),
        ("s3://bucket/../a.sf", {}, "no URL of a folder"),
        ("s3:///a.sf", {}, "no URL of a folder"),
        ("s3://bucket/a.sf", {"storage_options": "hush-hush"}, "takes a dict"),
        ("s3://bucket/a.sf", {"storage_options": {"password": "hush-hush"}}, '"password", which is no setting'),
        ("s3://bucket/a.sf", {"storage_options": {"timeout": "hush-hush"}}, "number of seconds"),
        ("s3://bucket/a.sf", {"storage_options": {"endpoint": "http://me:hush-hush@127.0.0.1:1"}}, "no password"),
        ("s3://bucket/a.sf", {"storage_options": {"secret": "hush-hush"}}, "AccessKeyId"),
        (
            "az://bucket/a.sf",
            {"storage_options": {"account_name": "a", "account_key": "hush-hush"}},
            "cannot use az://",
        ),
        ("s3://bucket/a.sf", {"cache": "c", "cache_size": 200}, "would hold nothing"),
        ("s3://bucket/a.sf", {"cache_size": "1GB"}, "Pass cache= too"),
        ("s3://bucket/a.sf", {"cache": "s3://bucket/cache"}, "a local folder"),
    ],
)
def test_mistakes_are_named_without_their_secrets(path, options, message):
    with pytest.raises(sf.Error, match=message) as caught:
        sf.Dataset(path, **options)
    assert "hush" not in str(caught.value)
