"""Renders Prometheus' alert rules and Grafana's dashboard, from one list of queries.

No query names a job or a target, so they work however the servers are scraped.
"""

import json
from typing import Any, NamedTuple

from serving.render.deployment import NAME, Deployment
from serving.render.yaml_text import yaml_text

_SOURCE = {"type": "prometheus", "uid": "${source}"}


class MetricPanel(NamedTuple):
    title: str
    unit: str
    query: str


class AlertRule(NamedTuple):
    name: str
    query: str
    condition: str
    wait: str
    severity: str
    summary: str


def _reporting(metric: str) -> str:
    return f"(count(count by (instance) ({metric})) or vector(0))"


def _rate(metric: str) -> str:
    return f"sum(rate({metric}[5m]))"


def _share(part: str, whole: str) -> str:
    # A counter does not exist until it has counted something.
    return f"({_rate(part)} or vector(0)) / {_rate(whole)}"


def _p95(histogram: str) -> str:
    return f"histogram_quantile(0.95, sum by (le) (rate(sglang:{histogram}_bucket[5m])))"


def _requests(gauge: str) -> str:
    # Every PP stage counts the same requests.
    return f'sum by (instance) (sglang:{gauge}{{pp_rank="0"}})'


def _failures(counter: str, route: str) -> str:
    completions = f'{route}=~"/v1/(chat/)?completions"'
    return _share(f'{counter}{{{completions},status_code=~"5.."}}', f"{counter}{{{completions}}}")


_REPLICAS = _reporting("sglang:max_total_num_tokens")
_FIRST_TOKEN = _p95("time_to_first_token_seconds")
_CACHED = _share("sglang:cached_tokens_total", "sglang:prompt_tokens_total")
_QUEUED = _requests("num_queue_reqs")
_CACHE_USE = "max by (instance) (sglang:full_token_usage)"
_STATE_USE = "max by (instance) (sglang:mamba_usage)"
_SERVER_FAILURES = _failures("sglang:http_responses_total", "endpoint")
# A router has this counter from its start, also while it has no replica.
_RETRIES = "smg_worker_retries_total"
_ROUTERS = _reporting(_RETRIES)
_ROUTABLE = (
    f"(sum by (instance) (smg_worker_health == bool 1) or 0 * sum by (instance) ({_RETRIES}))"
)
_ROUTER_FAILURES = _failures("smg_http_responses_total", "path")

_PANELS = (
    MetricPanel("Replicas that report", "none", _REPLICAS),
    MetricPanel("Time to first token, 95th percentile", "s", _FIRST_TOKEN),
    MetricPanel("Time between tokens, 95th percentile", "s", _p95("inter_token_latency_seconds")),
    MetricPanel("Output tokens a second", "short", _rate("sglang:generation_tokens_total")),
    MetricPanel("Input tokens a second", "short", _rate("sglang:prompt_tokens_total")),
    MetricPanel("Cached share of the input", "percentunit", _CACHED),
    MetricPanel("Running requests", "none", _requests("num_running_reqs")),
    MetricPanel("Queued requests", "none", _QUEUED),
    MetricPanel("Failed share of the replicas' requests", "percentunit", _SERVER_FAILURES),
    MetricPanel("Cache held by running requests", "percentunit", _CACHE_USE),
    MetricPanel("State slots held by running requests", "percentunit", _STATE_USE),
    MetricPanel(
        "Requests a second", "reqps", "sum by (instance) (rate(sglang:num_requests_total[5m]))"
    ),
)
_ROUTER_PANELS = (
    MetricPanel("Healthy replicas of each router", "none", _ROUTABLE),
    MetricPanel("Failed share of the routers' requests", "percentunit", _ROUTER_FAILURES),
    MetricPanel("Retries a second", "reqps", _rate(_RETRIES)),
)


def panels(deployment: Deployment) -> list[MetricPanel]:
    return [*_PANELS, *(_ROUTER_PANELS if deployment.replicas > 1 else ())]


def alerts(deployment: Deployment) -> list[AlertRule]:
    def rule(name: str, query: str, condition: str, summary: str) -> AlertRule:
        return AlertRule(name, query, condition, "15m", "warning", summary)

    def urgent(name: str, query: str, condition: str, summary: str) -> AlertRule:
        return AlertRule(name, query, condition, "2m", "critical", summary)

    at = "{{ $labels.instance }}"
    found = [
        urgent("NoReplica", _REPLICAS, "< 1", "No replica reports. Read the servers' logs."),
        urgent("RequestsFail", _SERVER_FAILURES, "> 0.05", "Replicas fail. Read their logs."),
        rule("SlowFirstToken", _FIRST_TOKEN, "> 30", "First tokens are slow. Add a replica."),
        rule("Queue", _QUEUED, "> 4", f"Requests wait at {at}. Run `serve status` for the cause."),
        rule("CacheFull", _CACHE_USE, "> 0.95", f"The cache of {at} is full. Add a replica."),
        rule(
            "StateSlotsFull",
            _STATE_USE,
            "> 0.9",
            f"{at} has no slots left for saved prefixes. Raise --mamba-full-memory-ratio.",
        ),
    ]
    if deployment.plan.inputs.workload.name == "agent":
        found.append(rule("PromptsMiss", _CACHED, "< 0.6", "Prompts miss. Run `serve status`."))
    if deployment.replicas > 1:
        found += [
            rule("ReplicaDown", _REPLICAS, f"< {deployment.replicas}", "A replica is down."),
            urgent("NoRouter", _ROUTERS, "< 1", "No router reports. Read the routers' logs."),
            urgent("RouterHasNoReplica", _ROUTABLE, "< 1", f"{at} has no replica. Check its key."),
            urgent("RouterFails", _ROUTER_FAILURES, "> 0.05", "Requests fail despite retries."),
        ]
    return found


def alerts_file(deployment: Deployment) -> str:
    rules = [
        {
            "alert": f"Kimi{alert.name}",
            "expr": f"{alert.query} {alert.condition}",
            "for": alert.wait,
            "labels": {"severity": alert.severity},
            "annotations": {"summary": alert.summary},
        }
        for alert in alerts(deployment)
    ]
    usage = "# Name this under rule_files, in a Prometheus that scrapes the replicas and routers.\n"
    return usage + yaml_text({"groups": [{"name": NAME, "rules": rules}]})


def dashboard_file(deployment: Deployment) -> str:
    source = {"name": "source", "label": "Prometheus", "type": "datasource", "query": "prometheus"}
    dashboard = {
        "description": "Import this in Grafana, under Dashboards, New, Import.",
        "title": "Kimi on SGLang",
        "uid": f"{NAME}-serving",
        "schemaVersion": 39,
        "time": {"from": "now-6h", "to": "now"},
        "refresh": "30s",
        "templating": {"list": [source]},
        "panels": [_panel(index, panel) for index, panel in enumerate(panels(deployment))],
    }
    return json.dumps(dashboard, indent=2) + "\n"


def _panel(index: int, panel: MetricPanel) -> dict[str, Any]:
    row, column = divmod(index, 3)
    by_instance = panel.query.lstrip("(").startswith(("sum by (instance)", "max by (instance)"))
    legend = "{{instance}}" if by_instance else "all"
    return {
        "id": index + 1,
        "type": "timeseries",
        "title": panel.title,
        "datasource": _SOURCE,
        "gridPos": {"x": 8 * column, "y": 8 * row, "w": 8, "h": 8},
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "targets": [
            {"refId": "A", "datasource": _SOURCE, "expr": panel.query, "legendFormat": legend}
        ],
    }
