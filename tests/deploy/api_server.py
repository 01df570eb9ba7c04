"""A real kube-apiserver and etcd on loopback, with no nodes and no controllers."""

import secrets
import subprocess
from contextlib import ExitStack, contextmanager

import trustme

from tests.deploy.tools import free_ports, program, run
from tests.stack.background import eventually


@contextmanager
def api_server(folder):
    """Gives a function that runs kubectl against it."""
    client, peer, port = free_ports(3)
    token, authority = secrets.token_hex(16), trustme.CA(key_type=trustme.KeyType.RSA)
    certificate = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    etcd = {
        "data-dir": "etcd",
        "unsafe-no-fsync": "true",
        "listen-client-urls": f"http://127.0.0.1:{client}",
        "advertise-client-urls": f"http://127.0.0.1:{client}",
        "listen-peer-urls": f"http://127.0.0.1:{peer}",
    }
    server = {
        "etcd-servers": f"http://127.0.0.1:{client}",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "tls-cert-file": "cert.pem",
        "tls-private-key-file": "key.pem",
        "token-auth-file": "tokens.csv",
        "service-account-key-file": "key.pem",
        "service-account-signing-key-file": "key.pem",
        "service-account-issuer": f"https://127.0.0.1:{port}",
        "service-cluster-ip-range": "10.96.0.0/24",
    }

    def kubectl(*arguments, text=None):
        where = [f"--server=https://127.0.0.1:{port}", f"--certificate-authority={folder}/ca.pem"]
        own = [f"--token={token}", "--kubeconfig=/dev/null", f"--cache-dir={folder}/cache"]
        return run("kubectl", *where, *own, *arguments, text=text)

    with ExitStack() as running:
        for name, flags in (("etcd", etcd), ("kube-apiserver", server)):
            command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            log = running.enter_context((folder / f"{name}.log").open("w"))
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            running.callback(process.wait)
            running.callback(process.kill)
        eventually(lambda: kubectl("get", "--raw=/readyz").returncode == 0, 120)
        yield kubectl
