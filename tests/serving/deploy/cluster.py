"""Runs a real Kubernetes API server, with etcd and no nodes, on loopback."""

import contextlib
import json
import os
import subprocess

from tests.harness import wait_until
from tests.serving.deploy.rendering import running
from tests.support.ports import free_port
from tests.support.servers import make_certificate


class Cluster:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.certificate = make_certificate(folder / "tls.pem")
        self._admin = self.config("admin", "dummy-admin")

    def config(self, name, token):
        """Writes a kubeconfig, and returns its path."""
        server = {"server": f"https://127.0.0.1:{self.port}", "insecure-skip-tls-verify": True}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "c", "cluster": server}],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        (self.folder / name).write_text(json.dumps(config))
        return str(self.folder / name)

    def kubectl(self, *arguments, given=None, check=True):
        done = subprocess.run(
            ["kubectl", "--cache-dir", self.folder / "cache", *arguments],
            env=os.environ | {"KUBECONFIG": self._admin},
            input=given and json.dumps(given),
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stderr
        return done


@contextlib.contextmanager
def api_server(folder):
    cluster, log = Cluster(folder), folder / "log"
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens").write_text("dummy-admin,admin,1,system:masters\n")
    etcd = ["etcd", "--data-dir", folder / "etcd", "--listen-peer-urls", peers]
    etcd += ["--listen-client-urls", clients, "--advertise-client-urls", clients]
    etcd += ["--initial-advertise-peer-urls", peers, "--initial-cluster", f"default={peers}"]
    flags = {
        "etcd-servers": clients,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": cluster.port,
        "token-auth-file": folder / "tokens",
        "authorization-mode": "RBAC",
        "service-cluster-ip-range": "10.96.0.0/16",
        "service-account-issuer": "kimi",
        "service-account-key-file": cluster.certificate,
        "service-account-signing-key-file": cluster.certificate,
        "tls-cert-file": cluster.certificate,
        "tls-private-key-file": cluster.certificate,
    }
    server = ["kube-apiserver", *(f"--{name}={value}" for name, value in flags.items())]
    with running(etcd, log), running(server, log):
        wait_until(lambda: not cluster.kubectl("get", "--raw=/readyz", check=False).returncode, 180)
        cluster.kubectl("create", "namespace", "team")
        cluster.kubectl("create", "serviceaccount", "default", "--namespace", "team")
        yield cluster
