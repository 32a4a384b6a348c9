"""A server's resources, which the model lists and reads through one more tool."""

from collections.abc import Collection, Sequence

from mcp import types

from agent.text.wording import shorten

_SCHEMA = {"type": "object", "properties": {"uri": {"type": "string"}}}


def reader_tool(taken: Collection[str]) -> types.Tool:
    name = "read_resource"
    while name in taken:
        name += "_"
    purpose = "Read one of this server's resources. Without `uri`, list them."
    return types.Tool(name=name, description=purpose, input_schema=_SCHEMA)


def address_of(resource: types.Resource | types.ResourceTemplate) -> str:
    return str(resource.uri) if isinstance(resource, types.Resource) else resource.uri_template


def purpose_of(resource: types.Resource | types.ResourceTemplate) -> str:
    return shorten((resource.description or resource.name).strip().partition("\n")[0], 120)


def as_listing(
    resources: Sequence[types.Resource | types.ResourceTemplate],
) -> types.CallToolResult:
    lines = [f"{address_of(resource)}  {purpose_of(resource)}" for resource in resources]
    if any(isinstance(resource, types.ResourceTemplate) for resource in resources):
        lines.append("Fill in the parts in braces.")
    return types.CallToolResult(content=[types.TextContent(text="\n".join(lines))])


def as_result(read: types.ReadResourceResult) -> types.CallToolResult:
    return types.CallToolResult(content=[types.EmbeddedResource(resource=c) for c in read.contents])
