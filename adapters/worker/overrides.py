"""Finds a workload file's constants in its syntax tree, and replaces their values for `--set`."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..errors import BadWorkload


@dataclass(frozen=True)
class Assignment:
    name: str
    value: ast.expr
    annotation: ast.expr | None = None


def find_assignments(tree: ast.Module) -> dict[str, Assignment]:
    """Return the top-level assignments in which a name has a separate value expression, by name."""
    assignments: list[Assignment] = []
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
            assignments += _split_assignment(statement.targets[0], statement.value)
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            assignments += _split_assignment(statement.target, statement.value, statement.annotation)
    return {assignment.name: assignment for assignment in reversed(assignments)}


def apply_overrides(tree: ast.Module, overrides: Mapping[str, str]) -> None:
    """Replace the value of each constant in `overrides` with its literal. No line number changes."""
    assignments = find_assignments(tree)
    replacements: dict[ast.AST, ast.AST] = {}
    for name, literal in overrides.items():
        if name not in assignments:
            raise BadWorkload(f"{name} is overridden by --set, and the file no longer assigns it")
        old_value, new_value = assignments[name].value, ast.parse(literal, mode="eval").body
        for node in ast.walk(new_value):
            ast.copy_location(node, old_value)
        replacements[old_value] = new_value

    class Replacer(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return replacements.get(node) or self.generic_visit(node)

    Replacer().visit(tree)


def _split_assignment(
    target: ast.expr, value: ast.expr, annotation: ast.expr | None = None
) -> Iterator[Assignment]:
    if isinstance(target, ast.Name):
        yield Assignment(target.id, value, annotation)
    elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        has_star = any(isinstance(element, ast.Starred) for element in target.elts + value.elts)
        if not has_star and len(target.elts) == len(value.elts):
            for pair in zip(target.elts, value.elts, strict=True):
                yield from _split_assignment(*pair)
