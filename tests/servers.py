"""A real MinIO on this machine, and a proxy in front of it that adds delay and faults. The benchmarks use them too."""

import contextlib
import json
import os
import shutil
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

KEYS = {"AWS_ACCESS_KEY_ID": "dummy-user", "AWS_SECRET_ACCESS_KEY": "dummy-secret-key"}
HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


class Minio:
    BUCKET = "bucket"

    @staticmethod
    def program():
        """`make` installs it beside the environment."""
        return shutil.which("minio", path=os.pathsep.join([f"{sys.prefix}-minio/bin", os.environ["PATH"]]))

    def __init__(self, folder, authority=None):
        """With a trustme `authority`, it speaks TLS."""
        self.folder, self.port, self._tls = Path(folder), free_port(), None
        self.endpoint = f"{'https' if authority else 'http'}://{HOST}:{self.port}"
        if authority:
            (certificates := self.folder / ".minio/certs").mkdir(parents=True)
            issued, self._tls = authority.issue_cert(HOST), ssl.create_default_context()
            issued.cert_chain_pems[0].write_to_path(certificates / "public.crt")
            issued.private_key_pem.write_to_path(certificates / "private.key")
            authority.configure_trust(self._tls)

    def start(self):
        (self.folder / "data" / self.BUCKET).mkdir(parents=True, exist_ok=True)
        environment = {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        command = [self.program(), "server", "--quiet", "--address", f"{HOST}:{self.port}", self.folder / "data"]
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        deadline = time.monotonic() + 60
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"MinIO did not start: {(self.folder / 'log').read_text()}")
            time.sleep(0.05)

    def _is_ready(self):
        with contextlib.suppress(OSError), socket.create_connection((HOST, self.port)) as plain:
            connection = self._tls.wrap_socket(plain, server_hostname=HOST) if self._tls else plain
            connection.sendall(b"GET /minio/health/cluster HTTP/1.0\r\nHost: localhost\r\n\r\n")
            return b" 200 " in connection.recv(64)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def client(self):
        """Another library's view of the store."""
        import botocore.session

        keys = {name.lower(): value for name, value in KEYS.items()}
        return botocore.session.Session().create_client("s3", "us-east-1", endpoint_url=self.endpoint, **keys)

    def make_public(self, prefix):
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
        rule["Resource"] = f"arn:aws:s3:::{self.BUCKET}/{prefix}*"
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        self.client().put_bucket_policy(Bucket=self.BUCKET, Policy=policy)


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    # The bytes of its answer that were passed on.
    sent: int = 0

    @property
    def reads_shard(self):
        return self.method == "GET" and self.path.endswith(".shard")


def answer(status, code="", **headers):
    """A fault: the proxy's own answer, worded as S3 would."""
    body = f"<Error><Code>{code}</Code><Message>for {KEYS['AWS_SECRET_ACCESS_KEY']}</Message></Error>"
    lines = [f"HTTP/1.1 {status} Fault", f"Content-Length: {len(body)}", "Connection: close"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", body]).encode()


def _read_head(connection):
    """Takes no byte after it. Returns it as it came, its first line's words, and its headers."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (waiting := connection.recv(4096, socket.MSG_PEEK)):
            raise ConnectionError
        end = (head + waiting).find(b"\r\n\r\n")
        head += connection.recv(len(waiting) if end < 0 else end + 4 - len(head))
    first, *lines = head.decode().strip().split("\r\n")
    return head, first.split(), {line.split(":")[0].lower(): line.split(":", 1)[1].strip() for line in lines}


class Proxy:
    """`fault` is called with each request. It returns None, an `answer`, or one of:

    "reset", before the server sees it; "lost", after the server has done it; and "cut" or "stall", in mid-body.
    """

    def __init__(self, target, delay=0.0):
        self.target, self.delay, self.fault, self.requests = target, delay, lambda request: None, []
        self._listener = socket.create_server((HOST, 0), backlog=1024)
        self._closed, self._clients = threading.Event(), set()
        self.endpoint = f"http://{HOST}:{self._listener.getsockname()[1]}"

    def downloaded(self):
        """The bytes of shards since the last call."""
        requests, self.requests = self.requests, []
        return sum(request.sent for request in requests if request.reads_shard)

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._closed.set()
        for each in (self._listener, *list(self._clients)):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        self._clients.add(client)
        with client, contextlib.suppress(OSError), socket.create_connection((HOST, self.target)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with _Pump() as pump:
                while self._relay(client, server, pump):
                    pass
        self._clients.discard(client)

    def _relay(self, client, server, pump):
        """One request. Returns whether the connection stays."""
        head, (method, path, _), headers = _read_head(client)
        self.requests.append(request := Request(method, path, headers))
        fault, length = self.fault(request), int(headers.get("content-length", 0))
        time.sleep(self.delay)
        if fault == "reset":
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return False
        if isinstance(fault, bytes):
            while length and (body := client.recv(length)):
                length -= len(body)
            client.sendall(fault)
            return False
        server.sendall(head)
        pump.move(client, server, length)
        head, _, headers = _read_head(server)
        if fault == "lost":
            return False
        client.sendall(head)
        if method != "HEAD" and "transfer-encoding" in headers:
            tail = b""
            while not tail.endswith(b"0\r\n\r\n") and (piece := server.recv(1 << 16)):
                client.sendall(piece)
                tail = tail[-8:] + piece
            return True
        request.sent = 0 if method == "HEAD" else int(headers.get("content-length", 0)) // (2 if fault else 1)
        pump.move(server, client, request.sent)
        if fault == "stall":
            self._closed.wait()
        return not fault


class _Pump:
    """Moves bytes between sockets. Linux does so without copying them, which leaves the cores to what is measured."""

    PIECE = 1 << 20

    def __enter__(self):
        self._out, self._in = os.pipe()
        if hasattr(os, "splice"):
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.fcntl(self._in, fcntl.F_SETPIPE_SZ, self.PIECE)
        return self

    def __exit__(self, *exception):
        os.close(self._out), os.close(self._in)

    def move(self, source, target, length):
        while length:
            if hasattr(os, "splice"):
                left = count = os.splice(source.fileno(), self._in, min(length, self.PIECE))
                while left:
                    left -= os.splice(self._out, target.fileno(), left)
            else:
                target.sendall(piece := source.recv(min(length, self.PIECE)))
                count = len(piece)
            if not count:
                raise ConnectionError
            length -= count
