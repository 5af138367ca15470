"""A model hub on loopback, which answers as huggingface.co does and can be made to misbehave."""

import hashlib
import json
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit


def is_large(name):
    return name.endswith((".gguf", ".safetensors"))


def etag(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def put_in_cache(cache, name, folder):
    """Copies a model's folder into a Hugging Face cache, as the main branch of `name`."""
    repository, commit = cache / f"models--{name.replace('/', '--')}", "a" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, headers=None, body=b"", length=None):
        """A `length` beyond the body's is a connection that drops."""
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) if length is None else length))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def send_content(self, content, headers=None):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        part = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
        self.reply(
            206 if start else 200, (part if start else {}) | (headers or {}), content[start:]
        )

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers))
        fault = self.server.fault
        if not (fault and fault(self)):
            self.server.answer(self, unquote(urlsplit(self.path).path))

    do_HEAD = do_GET


class Server(ThreadingHTTPServer):
    """`fault` sees each request first, and returns true if it has answered."""

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.answer = answer
        self.fault = None
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, address):
        """Clients are expected to hang up."""

    def close(self):
        self.shutdown()
        self.server_close()


class Hub:
    """One repository, `owner/model`, whose large files lie on a second server."""

    def __init__(self, files, tls=None):
        self.files = dict(files)
        self.front = Server(self.answer, tls)
        self.storage = Server(self.answer_storage, tls)

    @property
    def commit(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()

    def close(self):
        self.front.close()
        self.storage.close()

    def answer(self, request, path):
        if path == "/api/models/owner/model/revision/main":
            listing = {"sha": self.commit, "siblings": [{"rfilename": f} for f in self.files]}
            return request.reply(200, body=json.dumps(listing).encode())
        name = path.split("/", 5)[-1]
        if path.startswith("/api/resolve-cache/owner/model/"):
            return request.send_content(self.files[name], self.facts(name, "ETag"))
        if not path.startswith("/owner/model/resolve/"):
            return request.reply(401, {"X-Error-Message": "Invalid username or password."})
        if name not in self.files:
            return request.reply(404, {"X-Error-Code": "EntryNotFound"})
        facts = self.facts(name, "X-Linked-Etag")
        if is_large(name):
            facts["X-Linked-Size"] = str(len(self.files[name]))
            return request.reply(302, facts | {"Location": f"{self.storage.url}/{quote(name)}"})
        location = f"/api/resolve-cache/owner/model/{quote(name)}"
        return request.reply(307, facts | {"Location": location}, b"Redirecting")

    def facts(self, name, header):
        return {header: f'"{etag(name, self.files[name])}"', "X-Repo-Commit": self.commit}

    def answer_storage(self, request, path):
        request.send_content(self.files[path[1:]], {"ETag": '"storage-has-its-own"'})


def self_signed(folder, kind="ed25519"):
    """A TLS context for a server at 127.0.0.1 or hub.test, and the file of its certificate."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = f"openssl req -x509 -newkey {kind} -nodes -subj /CN=mock"
    request += " -addext subjectAltName=IP:127.0.0.1,DNS:hub.test"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate
