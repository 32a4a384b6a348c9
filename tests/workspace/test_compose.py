"""The ports that a Compose file publishes."""

import pytest

from agent.errors import UsageError
from agent.workspace.detection.compose import compose_ports
from tests.harness import write_files

COMPOSE = """
x-cache: &cache
  ports: ["6379:6379"]
services:
  db:
    image: postgres:17
    ports:
      - 5432:5432
      - "127.0.0.1:${PG_ADMIN_PORT:-5050}:80"
  cache:
    <<: *cache
  ssh:
    ports:
      - 22:22
      - "[::1]:${FROM_DOTENV}:2222/tcp"
  search:
    ports:
      - {target: 9200, published: "19200", host_ip: 127.0.0.1}
      - {target: 9300}
      - {target: 53, published: 5353, protocol: udp}
  others:
    ports: ["3000", "8125:8125/udp", "9000-9010:9000-9010", "10.0.0.5:81:80", "${UNSET}:80"]
  worker:
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_way_to_publish_a_port_on_this_machine(workspace, encoding):
    saved = COMPOSE.replace("\n", "\r\n").encode(encoding)
    override = "services: {mail: {ports: !override ['1025:1025']}}"
    files = {"docker-compose.yml": saved, "docker-compose.override.yml": override}
    write_files(workspace, {**files, ".env": "A=b\r\nexport FROM_DOTENV='2200' # ssh\r\n"})
    assert compose_ports(workspace) == {
        5432: "db",
        5050: "db",
        6379: "cache",
        22: "ssh",
        2200: "ssh",
        19200: "search",
        1025: "mail",
    }


@pytest.mark.parametrize("text", ["", "- a", "services: 3", "services: {a: {ports: 5, <<: 1}}"])
def test_a_file_of_another_shape_offers_nothing(workspace, text):
    write_files(workspace, {"compose.yaml": text})
    assert compose_ports(workspace) == {}


def test_a_broken_file_is_named(workspace):
    write_files(workspace, {"compose.yaml": "services: [\n"})
    with pytest.raises(UsageError, match=r"compose\.yaml is not valid YAML"):
        compose_ports(workspace)
