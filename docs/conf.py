"""Builds the manual: `sphinx-build docs site`."""

import ast
import dataclasses
import inspect
import textwrap
from pathlib import Path

project = "jaxent"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_attr_annotations = False
napoleon_use_rtype = False
python_use_unqualified_type_names = True
maximum_signature_line_length = 88

# A name in backticks links to the object that has it, and is plain code if there is none.
default_role = "py:obj"
nitpicky = True
# Every type in a signature must have a page, unless it is another library's or an array type.
nitpick_ignore_regex = [
    ("py:obj", ".*"),
    ("py:class", r"(np|pd|jax|sympy|sparse|optax|storage)\..*"),
    ("py:class", "Array|ArrayLike|Scalar|PathLike|PyTree|Float|Inexact|Int|UInt32|Bool|Shaped"),
    ("py:class", "Figure|Fraction|Decimal|NDArray|sparray|spmatrix|fmp[qz].*"),
    # Internal fields of results, and groups of keyword arguments.
    (
        "py:class",
        "Advice|Domain|Edges|Family|Layout|Margins|Sample|States|TableOptions|Transformation",
    ),
    ("py:class", "Projection"),
]

TYPE_ALIASES = {
    node.target.id: ast.unparse(node.value)
    for path in (Path(__file__).parents[1] / "jaxent").rglob("*.py")
    if path.name != "typing.py"
    for node in ast.parse(path.read_text("utf-8")).body
    if isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "TypeAlias"
}


class AliasExpander(ast.NodeTransformer):
    """Expands internal type aliases, and qualifies the class names that two packages export."""

    def __init__(self, module):
        self.module = module

    def visit_Attribute(self, node):
        return self.visit(ast.Name(node.attr)) if node.attr in TYPE_ALIASES else node

    def visit_Name(self, node):
        if node.id in ("Estimate", "Table") and hasattr(self.module, node.id):
            return ast.Name(f"{getattr(self.module, node.id).__module__}.{node.id}")
        definition = TYPE_ALIASES.get(node.id)
        return self.visit(ast.parse(definition, mode="eval").body) if definition else node


def parse_definition(target):
    definition = ast.parse(textwrap.dedent(inspect.getsource(target))).body[0]
    return AliasExpander(inspect.getmodule(target)).visit(definition)


def format_fields(cls):
    annotations = {
        node.target.id: ast.unparse(node.annotation)
        for base in reversed(cls.__mro__)
        if dataclasses.is_dataclass(base) or hasattr(base, "_fields")
        for node in parse_definition(base).body
        if isinstance(node, ast.AnnAssign)
    }
    parameters = inspect.signature(cls).parameters.values()
    return ", ".join(
        f"{p.name}: {annotations[p.name]}" + ("" if p.default is p.empty else f" = {p.default!r}")
        for p in parameters
        if not p.name.startswith("_")
    )


def format_signature(app, kind, name, target, options, signature, return_annotation):
    """Show annotations as the source writes them. Evaluated, each array type is a long union."""
    is_class = inspect.isclass(target)
    function = inspect.unwrap(target.__init__ if is_class else target)
    code = getattr(function, "__code__", None)
    if code is None or code.co_filename.startswith("<"):
        has_fields = dataclasses.is_dataclass(target) or hasattr(target, "_fields")
        return (f"({format_fields(target)})", None) if is_class and has_fields else None
    definition = parse_definition(function)
    arguments = definition.args
    arguments.args = [a for a in arguments.args if a.arg not in ("self", "cls")]
    returns = None if is_class or not definition.returns else ast.unparse(definition.returns)
    return f"({ast.unparse(arguments)})", returns


def setup(app):
    app.connect("autodoc-process-signature", format_signature)
