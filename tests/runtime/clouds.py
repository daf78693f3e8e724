"""Object storage on 127.0.0.1, with dummy credentials and none of the machine's own settings."""

import json
import logging
import os
import threading
from contextlib import contextmanager

import pytest

from tests.runtime import servers


@contextmanager
def _only_settings(**settings):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZUR", "GOOGLE_"))]:
            patch.delenv(name)
        for name, value in {**settings, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}.items():
            patch.setenv(name, value)
        yield


class Server:
    """moto's S3. `meddle` sees each request first, and may change it or answer (status, body)."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app

        self._moto = DomainDispatcherApplication(create_backend_app)
        self.meddle = None

    def __call__(self, request, respond):
        if answer := self.meddle and self.meddle(request):
            respond(answer[0], [("Content-Length", str(len(answer[1])))])
            return [answer[1]]
        return self._moto(request, respond)


@contextmanager
def s3():
    """The server, with the bucket `shop`. gs:// URLs reach it too, as the protocols are alike."""
    import boto3
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application := Server(), threaded=True)
    url = f"http://127.0.0.1:{server.port}"
    google = {"client_email": "", "private_key": "", "private_key_id": "", "disable_oauth": True}
    with _only_settings(
        AWS_ENDPOINT_URL=url,
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        GOOGLE_SERVICE_ACCOUNT_KEY=json.dumps({**google, "gcs_base_url": url}),
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            application.url, application.client = url, boto3.Session().client("s3")
            application.client.create_bucket(Bucket="shop", ACL="public-read-write")
            yield application
        finally:
            server.shutdown()


@contextmanager
def azure(program):
    """Azurite, with the container `shop`."""
    import base64
    import hmac
    import http.client
    import subprocess
    from email.utils import formatdate

    port, key = servers.free_port(), b"dummy"
    encoded = base64.b64encode(key).decode()
    options = "--blobHost 127.0.0.1 --inMemoryPersistence --disableTelemetry --skipApiVersionCheck"
    with (
        _only_settings(
            AZURITE_ACCOUNTS=f"dummy:{encoded}",
            AZURE_STORAGE_ACCOUNT_NAME="dummy",
            AZURE_STORAGE_ACCOUNT_KEY=encoded,
            AZURE_STORAGE_ENDPOINT=f"http://127.0.0.1:{port}/dummy",
        ),
        subprocess.Popen([program, *options.split(), "--silent", "--blobPort", str(port)]) as child,
    ):
        try:
            servers.wait_until(lambda: servers.listens(port))
            headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
            lines = ["PUT", *[""] * 11, *map(":".join, headers.items())]
            text = "\n".join([*lines, "/dummy/dummy/shop", "restype:container"])
            signature = base64.b64encode(hmac.digest(key, text.encode(), "sha256")).decode()
            headers["Authorization"] = f"SharedKey dummy:{signature}"
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("PUT", "/dummy/shop?restype=container", headers=headers)
            assert connection.getresponse().status == 201
            connection.close()
            yield
        finally:
            child.kill()
