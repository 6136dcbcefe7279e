import subprocess

import pytest
from kombu.exceptions import OperationalError

from dalsegno.wire.broker import make_app
from support.servers import Redis, free_ports, program


class SecureRedis(Redis):
    """Its certificate is signed by itself, and for the address 127.0.0.1 alone."""

    def command(self):
        [self.secure_port] = free_ports(1)
        request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -days 1 -addext"
        openssl = [program("openssl", "install OpenSSL"), *request.split(), "subjectAltName=IP:127.0.0.1"]
        subprocess.run(openssl, cwd=self.folder, check=True, capture_output=True)
        tls = f"--tls-port {self.secure_port} --tls-cert-file cert --tls-key-file key --tls-auth-clients no"
        return [*super().command(), *tls.split()]


def connect(url):
    with make_app(url).connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)


@pytest.mark.slow
def test_rediss_verifies_the_certificate_and_the_host_unless_the_url_says_otherwise():
    with SecureRedis() as server:
        url = f"rediss://127.0.0.1:{server.secure_port}/0"
        trusting = f"{url}?ssl_ca_certs={server.folder}/cert"
        with pytest.raises(OperationalError, match="certificate verify failed"):
            connect(url)
        with pytest.raises(OperationalError, match="Hostname mismatch"):
            connect(trusting.replace("127.0.0.1", "localhost"))
        connect(trusting)
        connect(f"{url}?ssl_cert_reqs=none")
