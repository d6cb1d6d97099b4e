import trimtab


@trimtab.on.create("zalando.org", "v1", "kopfexamples", status_prefix=False)
async def created():
    return {"result": "Created"}


@trimtab.on.update("zalando.org", "v1", "kopfexamples", status_prefix=False)
async def updated():
    return {"result": "Updated"}
