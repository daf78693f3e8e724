"""A client for each bucket, set up from its cloud's usual settings."""

import os
import threading
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from obstore.store import AzureStore, GCSStore, HTTPStore, S3Store

from bigloco.errors import StorageError

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig, S3Credential

Client = S3Store | GCSStore | AzureStore | HTTPStore

#: Each scheme that we serve, and the one under which its URLs are kept.
SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az"}
SCHEMES |= {"http": "http", "https": "https"}

#: Plain http is used only where the user's own endpoint says so.
_OPTIONS: "ClientConfig" = {"allow_http": True, "timeout": timedelta(minutes=5)}
_RETRIES: "RetryConfig" = {"max_retries": 8, "retry_timeout": timedelta(minutes=2)}
_SETTINGS = ("AWS_", "GOOGLE_", "AZURE_", "AZURITE_")
_connecting = threading.Lock()


def client_for(scheme: str, bucket: str) -> Client:
    """A process keeps its connections for as long as its settings stay the same."""
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS)))
    with _connecting:
        return _connect(scheme, bucket, settings)


@cache
def _connect(scheme: str, bucket: str, settings: object) -> Client:
    if scheme == "s3":
        return _connect_to_s3(bucket)
    if scheme == "gs":
        return GCSStore(bucket, client_options=_OPTIONS, retry_config=_RETRIES)
    if scheme == "az":
        return AzureStore(bucket, client_options=_OPTIONS, retry_config=_RETRIES)
    return HTTPStore(f"{scheme}://{bucket}", client_options=_OPTIONS, retry_config=_RETRIES)


os.register_at_fork(after_in_child=_connect.cache_clear)


def _connect_to_s3(bucket: str) -> S3Store:
    """botocore knows every source of credentials and endpoints; obstore moves the data."""
    try:
        import botocore.session
        from botocore.exceptions import ClientError
    except ImportError:
        raise StorageError(f"Cannot open s3://{bucket}. Install bigloco's s3 extra.") from None

    session = botocore.session.get_session()
    aws = session.create_client("s3")
    try:
        answer = aws.head_bucket(Bucket=bucket)
    except ClientError as error:  # Even a refusal names the bucket's region.
        answer = error.response
    if answer["ResponseMetadata"]["HTTPStatusCode"] == 404:
        raise StorageError(f"There is no bucket s3://{bucket}. Create it, or check its name.")
    headers = answer["ResponseMetadata"]["HTTPHeaders"]
    region = headers.get("x-amz-bucket-region") or aws.meta.region_name
    credentials = session.get_credentials()

    def current_credentials() -> "S3Credential":
        # botocore renews temporary credentials a quarter of an hour before they expire, and
        # obstore asks again five minutes before the time that it is given.
        frozen = credentials.get_frozen_credentials()
        return {
            "access_key_id": frozen.access_key,
            "secret_access_key": frozen.secret_key,
            "token": frozen.token,
            "expires_at": datetime.now(UTC) + timedelta(minutes=5, seconds=1),
        }

    options = _OPTIONS.copy()
    if bundle := session.get_config_variable("ca_bundle"):
        options["root_certificate"] = Path(bundle).read_bytes()
    place: dict[str, Any] = {
        "region": region,
        "endpoint": session.create_client("s3", region_name=region).meta.endpoint_url,
    }
    return S3Store(
        bucket,
        credential_provider=current_credentials,
        client_options=options,
        retry_config=_RETRIES,
        conditional_put="etag",
        **place,
    )
