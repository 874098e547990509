"""What lies between a workstation and a cloud's cluster: an old CA, a credential plugin and a proxy."""

import base64
import contextlib
import datetime
import select
import socket
import socketserver
import threading
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

STRICT_TLS = str(Path(__file__).parent / "image/python/sitecustomize.py")
_VERSION = "client.authentication.k8s.io/v1beta1"


def write_authority(folder, name=None, public_key=None):
    """A CA with no key identifier, like that of an older EKS cluster. What it signs names none either."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = name or x509.Name.from_rfc4514_string("CN=kubernetes"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, public_key or key.public_key(), 1, now - day, now + 3650 * day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.KeyUsage(True, False, True, False, False, True, False, False, False), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    (folder / "ca.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "ca.key").write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))


def plugin(command, *args):
    """A kubeconfig's user whose credential comes from this command."""
    return {"exec": {"apiVersion": _VERSION, "command": command, "args": args}}


def credential(token):
    return {"apiVersion": _VERSION, "kind": "ExecCredential", "status": {"token": token}}


@contextlib.contextmanager
def proxy(host, port):
    """An HTTP proxy with a password, whose every tunnel leads to this one server, whatever name was asked for."""

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(lambda: self.rfile.readline().strip(), b""))
            if not head.startswith(b"CONNECT") or base64.b64encode(b"me:secret") not in head:
                self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
                return
            server.tunnels += 1
            with contextlib.suppress(OSError), socket.create_connection((host, port)) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.request, self.request: far}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.tunnels = True, 0
        server.url = f"http://me:secret@127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
