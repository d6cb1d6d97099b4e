"""Random plans for a mix of handlers, and what a version that is ready must then hold."""

import trimtab

HANDLERS = ("awaited", "threaded", "items", "reconciled", "vouched")


def random_spec(dice, n, *, may_fail=True):
    """`n` counts along with the generation, so a result shows which generation it is from."""
    endings = ["fine", "retry", "fail", "refused"], [12, 3, may_fail, may_fail]
    delays = [0, 0.01, 0.1, 1.2], [6, 6, 3, 1]
    plan = {
        who: {"ending": dice.choices(*endings)[0], "delay": dice.choices(*delays)[0]}
        for who in HANDLERS
    }
    names = dice.sample("abcde", dice.randint(1, 4))
    items = [{"name": it, "n": n} for it in names]
    return {"n": n, "items": items, "plan": plan | {"patches": dice.random() < 0.4}}


def outcome(spec, who, retry):
    """The handler's result, which is the generation's number unless the plan says otherwise."""
    ending = spec["plan"][who]["ending"]
    if ending == "retry" and not retry:
        raise trimtab.TemporaryError("once more", delay=0.05)
    if ending == "fail":
        raise trimtab.PermanentError("no")
    return "not a number" if ending == "refused" else spec["n"]


def delay(spec, who):
    return spec["plan"][who]["delay"]


def what_is_missing(version, spec):
    """What the generation's work writes, and this version lacks."""
    status, n = version["status"], spec["n"]
    missing = [who for who in HANDLERS if who != "items" and status.get(who, 0) < n]
    # A later generation's results may be there already, and it may have other items.
    if version["metadata"]["generation"] == n:
        wanted = {it["name"]: n for it in spec["items"]}
        missing += ["items"] * (status.get("items") != wanted)
    patched = int(version["metadata"].get("annotations", {}).get("patched", 0))
    return missing + ["patch"] * (spec["plan"]["patches"] and patched < n)
