"""Writes the built-in kinds' models anew, from the local control plane's own OpenAPI documents."""

import json
import re
import shutil
from pathlib import Path

from trimtab.codegen.built_in import built_in_sources
from trimtab.codegen.formatting import formatted
from trimtab.testing import Cluster, ControlPlane

PACKAGE = Path(__file__).parents[1] / "src/trimtab/k8s"
# The paths of the stable APIs that are built in. A CRD's group has a dot, and another ending.
BUILT_IN = re.compile(r"(api|apis/[a-z]+|apis/[a-z.]+\.k8s\.io)/v\d+")


def documents_of(cluster):
    def read(path):
        return json.loads(cluster.kubectl("get", "--raw", f"/openapi/v3/{path}".rstrip("/")))

    return [read(it) for it in sorted(read("")["paths"]) if BUILT_IN.fullmatch(it)]


def main():
    with ControlPlane() as plane, Cluster(plane) as cluster:
        sources = built_in_sources(documents_of(cluster))
    for folder in (it for it in PACKAGE.iterdir() if it.is_dir()):
        shutil.rmtree(folder)
    for name, source in sources.items():
        (path := PACKAGE / name).parent.mkdir(exist_ok=True)
        path.write_text(formatted(source, str(path)))


if __name__ == "__main__":
    main()
