"""Says how the router is started, and starts it: python -m serving.router ARGUMENT...

The router is `smg`, the successor of `sglang-router`. It gives each new session to the replica
that is serving the fewest, and keeps it there.

Routers do not share what they have decided. Where there are several, whatever stands before them
must choose one by a hash of SESSION_HEADER (in nginx, `hash $http_x_session_id consistent`).
Spreading requests over them in any other way loses about a quarter of the hits.

`smg` takes keys only as arguments. They come from the environment and are handed over inside the
process, so that no process list shows them. This file is also run alone, in the router's own
environment, so it may import only the standard library and `smg`.
"""

import os
import secrets
import socket
import sys
from collections.abc import Sequence

# Install these with --no-deps. The rest of what `smg` asks for is for starting workers itself.
REQUIREMENTS = ("smg==1.13.0", "setproctitle==1.3.8")
ENTRY = ("python3", "-m", "serving.router")

KEY_VARIABLE = "KIMI_SERVE_KEY"
"""Holds the replicas' key, which the router also demands of its clients."""
ADMIN_KEY_VARIABLE = "SGLANG_ADMIN_API_KEY"
"""Holds the key for /workers and the router's other admin routes."""

SESSION_HEADER = "x-session-id"
# Neither needs a key. The router is ready while at least one replica is.
LIVE_PATH, READY_PATH = "/liveness", "/readiness"
METRICS_PORT = 29000

SESSIONS = (
    # A request without the header goes where the longest prefix of its text went.
    "--policy cache_aware "
    f"--sticky-sessions --routing-key-headers {SESSION_HEADER} --assignment-mode min_load "
    # These would move sessions off a replica that is merely busy, and each would prefill again.
    "--disable-worker-overload-protection --worker-wedge-secs 3600"
)
_FAILOVER = (
    # SGLang's /health generates a token, so it is slow during a prefill. /ready is not.
    "--health-check-endpoint /ready --health-check-interval-secs 1 --health-check-timeout-secs 10 "
    "--health-failure-threshold 2 --health-success-threshold 1 --worker-startup-check-interval 1 "
    # The retries outlast those two checks, and cover the longest prompts.
    "--retry-max-retries 5 --retry-initial-backoff-ms 250 --retry-backoff-multiplier 2 "
    f"--max-buffered-request-bytes {64 * 2**20} "
    # It would shun a restarted replica for a minute, and a healthy one for one user's bad requests.
    "--disable-circuit-breaker"
)
_OTHERS = (
    "--worker-startup-timeout-secs 86400 --request-timeout-secs 3600 "
    # It need not fetch a tokenizer, nor keep anybody's conversation.
    "--disable-tokenizer-autoload --history-backend none --log-level warn"
)


def arguments(
    workers: Sequence[str],
    *,
    host: str,
    port: int,
    metrics_host: str = "127.0.0.1",
    metrics_port: int = METRICS_PORT,
    policy: str = SESSIONS,
) -> list[str]:
    """Returns what follows ENTRY. The workers' URLs come last, so more can be appended.

    The router may start before its workers, and takes one back when it has restarted.
    """
    return [
        *("--host", host, "--port", str(port)),
        *("--prometheus-host", metrics_host, "--prometheus-port", str(metrics_port)),
        *f"{policy} {_FAILOVER} {_OTHERS}".split(),
        *("--worker-urls", *workers),
    ]


def _address(host: str) -> str:
    """Returns the host as `smg` takes it, which is not by name."""
    try:
        return host if ":" in host else socket.gethostbyname(host)
    except OSError as error:
        sys.exit(f"Error: Cannot find the address of {host}: {error.strerror}. Correct --host.")


def main() -> None:
    from smg.launch_router import launch_router, parse_router_args

    # It would reach the replicas through the machine's web proxy, and show it the key and prompts.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    options = parse_router_args(sys.argv[1:])
    options.host, options.prometheus_host = map(_address, (options.host, options.prometheus_host))
    options.api_key = os.environ.pop(KEY_VARIABLE, "").strip() or None
    # Without one, anybody with the ordinary key could add a worker and be sent others' prompts.
    admin_key = os.environ.pop(ADMIN_KEY_VARIABLE, "").strip() or secrets.token_hex(24)
    options.control_plane_api_keys = [("admin", "admin", admin_key, "admin")]
    launch_router(options)


if __name__ == "__main__":
    main()
