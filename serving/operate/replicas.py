"""Finds the replicas behind a router."""

import os

from serving import router
from serving.errors import ServerError, ServingError
from serving.launch.state import ServerRecord
from serving.operate.client import BadResponse, EndpointClient


def replicas_behind(client: EndpointClient, record: ServerRecord | None) -> list[EndpointClient]:
    """Returns a client for each replica, or none if `client` does not talk to a router."""
    if record and record.url == client.root:
        return [client.for_url(replica.url) for replica in record.replicas]
    if not _is_router(client):
        return []
    if not (admin_key := os.environ.get(router.ADMIN_KEY_VARIABLE, "").strip()):
        raise ServingError(
            f"{client.root} is a router. Set {router.ADMIN_KEY_VARIABLE} so that it lists its "
            "replicas, or name each by its own URL."
        )
    try:
        workers = EndpointClient(client.root, admin_key).json("GET", "/workers")["workers"]
        return [client.for_url(url) for url in sorted(worker["url"] for worker in workers)]
    except (BadResponse, LookupError, TypeError):
        raise ServerError(
            f"{client.root} does not list its replicas. Check {router.ADMIN_KEY_VARIABLE}."
        ) from None


def _is_router(client: EndpointClient) -> bool:
    try:
        return "total_workers" in client.text("GET", router.READY_PATH)
    except BadResponse:
        return False
