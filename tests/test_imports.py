"""No module imports itself by way of others. Imports for typing and inside functions count."""

import graphlib

import grimp
import pytest

# `trimtab.testing.KopfRunner` runs the commands, and `trimtab dev` and `trimtab check` use that
# package's modules. The name is imported at first use, when both packages are complete.
LAZY_EXPORT = ("trimtab.testing", "trimtab.cli.kopf_runner")


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("trimtab", exclude_type_checking_imports=False, cache_dir=None)
    return {it: graph.find_modules_directly_imported_by(it) for it in sorted(graph.modules)}


def circle_in(imports):
    """One circle, as `a -> b -> a`, or None."""
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(reversed(error.args[1]))
    return None


def packages_of(module):
    parts = module.split(".")
    return {".".join(parts[:length]) for length in range(1, len(parts) + 1)}


def with_packages(imports):
    """Importing a module runs its packages' `__init__`s too, unless the importer is inside them."""
    return {
        importer: modules
        | {it for each in modules for it in packages_of(each) - packages_of(importer)}
        for importer, modules in imports.items()
    }


def test_no_import_circle_exists(imports):
    circle = circle_in(imports)
    assert circle is None, f"These modules import each other: {circle}"


def test_only_the_lazy_export_makes_a_circle_through_a_packages_init(imports):
    package, module = LAZY_EXPORT
    assert module in imports[package], "The exception is no longer needed."
    circle = circle_in(with_packages(imports | {package: imports[package] - {module}}))
    assert circle is None, f"These modules import each other: {circle}"


def test_a_circle_is_named_in_the_order_of_its_imports():
    assert circle_in({"a": {"b"}, "b": {"c"}, "c": {"a"}}) == "a -> b -> c -> a"
    through_init = {"a": {"b.part"}, "b": {"a"}, "b.part": set()}
    assert circle_in(through_init) is None
    assert circle_in(with_packages(through_init)) == "a -> b -> a"
