"""Measures what importing `Deployment` and using one adds to a process, beside the official models.

Each row is a fresh interpreter, which does its preparation and is then measured over the use.
"""

import asyncio
import json
import subprocess
import sys

import harness

MEASURED = """
import json, time, psutil
{preparation}
cpu, memory = time.process_time(), psutil.Process().memory_info().rss
{use}
memory = psutil.Process().memory_info().rss - memory
print(json.dumps({{"CPU (s)": time.process_time() - cpu, "memory (MB)": memory / 2**20}}))
"""
TYPED_OPERATOR = """
import trimtab
class Widget(trimtab.CustomResource, group="bench.example", version="v1"):
    spec: dict[str, int]
Widget.from_body({"spec": {}}).to_body()
"""
# It is formatted with the prefix of the classes' names.
DEPLOYMENT = """
container = {0}Container(
    name="web",
    image="web:1",
    env=[{0}EnvVar(name="MODE", value="fast")],
    ports=[{0}ContainerPort(container_port=80)],
    resources={0}ResourceRequirements(limits=dict(cpu="500m")),
)
pod = {0}PodTemplateSpec(
    metadata={0}ObjectMeta(labels=dict(app="web")), spec={0}PodSpec(containers=[container])
)
spec = {0}DeploymentSpec(selector={0}LabelSelector(match_labels=dict(app="web")), template=pod)
deployment = {0}Deployment(metadata={0}ObjectMeta(name="web"), spec=spec)
"""
OURS = f"""
from trimtab.k8s.apps.v1 import Deployment, DeploymentSpec
from trimtab.k8s.core.v1 import Container, ContainerPort, EnvVar, PodSpec, PodTemplateSpec
from trimtab.k8s.core.v1 import ResourceRequirements
from trimtab.k8s.meta.v1 import LabelSelector, ObjectMeta
{DEPLOYMENT.format("")}
Deployment.from_body(deployment.to_body() | dict(status=dict(replicas=1)))
"""
OFFICIAL = f"""
from kubernetes import client
{DEPLOYMENT.format("client.V1")}
client.ApiClient().sanitize_for_serialization(deployment)
"""
ENTRANTS = {
    "`trimtab.k8s`, in a typed operator": (TYPED_OPERATOR, OURS),
    "`trimtab.k8s`, in an untyped one, so with pydantic": ("import trimtab", OURS),
    "the `kubernetes` package, in a typed operator": (TYPED_OPERATOR, OFFICIAL),
}


async def measure(entrant):
    code = MEASURED.format(preparation=entrant[0], use=entrant[1])
    return json.loads(subprocess.check_output([sys.executable, "-c", code]))


async def main():
    options = harness.options(__doc__, 1, runs=7)
    harness.print_side_by_side(await harness.in_turns(options.runs, ENTRANTS, measure))


if __name__ == "__main__":
    asyncio.run(main())
