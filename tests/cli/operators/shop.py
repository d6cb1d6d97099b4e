"""Makes a Deployment for a ConfigMap, and does not wait for it."""

import trimtab


@trimtab.on.create("configmaps", labels={"app": "shop"})
async def deploy(client: trimtab.Client) -> None:
    labels = {"app": "shop"}
    pod = {"containers": [{"name": "shop", "image": "shop:2"}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "shop"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }
    trimtab.adopt(deployment)
    await client.apply(deployment)
