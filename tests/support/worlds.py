"""Specs for the tests of crashes, and the things that handlers are to build from them."""


def user(name, *roles):
    return {"name": name, "roles": list(roles)}


def wanted(spec):
    things = {f"{part}:{it}" for part in ("tags", "busy") for it in spec.get(part, ())}
    things |= {f"{part}:{it}" for part in ("east", "west") for it in spec.get("zones", ())}
    for user in spec.get("users", ()):
        things |= {f"user {user['name']}:{it}" for it in ("", *user["roles"])}
    return things


def random_spec(dice):
    def some(things):
        return dice.sample(things, dice.randint(0, len(things)))

    users = [user(it, *sorted(some("xyz"))) for it in some("uvw")]
    return {"tags": sorted(some("abcd")), "zones": sorted(some("123")), "users": users}


# For each object: its spec at first, when the operator dies, and when it is back.
EDITS = {
    "undone": ("tags", ["a"], ["b"], ["a"]),
    "moved-on": ("tags", ["a"], ["b"], ["c"]),
    "same": ("tags", ["a"], ["b"], ["b"]),
    "field-added": ("tags", None, ["b"], None),
    "steps-undone": ("zones", ["a"], ["b"], ["a"]),
    "steps-moved-on": ("zones", ["a"], ["b"], ["c"]),
    "item-undone": ("users", [user("u", "a")], [user("u", "b")], [user("u", "a")]),
    "item-moved-on": ("users", [user("u", "a")], [user("u", "b")], [user("u", "c")]),
    "item-back": ("users", [user("u"), user("v")], [user("v", "b")], [user("u"), user("v")]),
}
