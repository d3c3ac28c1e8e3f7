"""Which top-level names of a workload file refer to which others, according to its source."""

import ast
import functools
import inspect
from collections.abc import Iterable
from types import ModuleType

FUNCTION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITION_NODES = (*FUNCTION_NODES, ast.ClassDef)
SCOPE_NODES = (*DEFINITION_NODES, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class References:
    def __init__(self, statements: list[ast.stmt]) -> None:
        self.statements = [node for node in statements if not _is_main_guard(node)]
        self.bindings: dict[str, list[ast.stmt]] = {}  # the statements that assign, define or import a name
        for statement in self.statements:
            for name in _scan_names(statement)[1]:
                self.bindings.setdefault(name, []).append(statement)

    def find_reachable_names(self, names: Iterable[str], statements: Iterable[ast.stmt] = ()) -> set[str]:
        """Return the names that the bindings of `names`, or `statements`, refer to, directly or not."""
        pending = [*statements, *(node for name in names for node in self.bindings.get(name, []))]
        reachable: set[str] = set()
        while pending:
            new_names = _scan_names(pending.pop())[0] - reachable
            reachable |= new_names
            pending += [node for name in new_names for node in self.bindings.get(name, [])]
        return reachable

    def is_imported(self, name: str) -> bool:
        return any(isinstance(node, ast.ImportFrom) for node in self.bindings.get(name, []))


@functools.cache
def read_references(workload: ModuleType) -> References:
    return References(ast.parse(inspect.getsource(workload)).body)


def _scan_names(node: ast.AST) -> tuple[set[str], set[str]]:
    """Return the names that `node` loads from its enclosing scope, and those that it binds there."""
    if isinstance(node, ast.Name):
        return ({node.id}, set()) if isinstance(node.ctx, ast.Load) else (set(), {node.id})
    if isinstance(node, ast.alias):
        return set(), {node.asname or node.name}
    loaded: set[str] = set()
    bound = {node.arg} if isinstance(node, ast.arg) else set()
    for child in ast.iter_child_nodes(node):
        child_loaded, child_bound = _scan_names(child)
        loaded |= child_loaded
        bound |= child_bound
    if not isinstance(node, SCOPE_NODES):
        return loaded, bound
    if isinstance(node, (*FUNCTION_NODES, ast.Lambda)):  # defaults are evaluated outside the function
        global_names = {
            name for part in ast.walk(node) if isinstance(part, ast.Global) for name in part.names
        }
        loaded = (loaded - (bound - global_names)) | _scan_names(node.args)[0]
    elif not isinstance(node, ast.ClassDef):  # a class's names do not hide a global from its methods
        loaded -= bound
    return loaded, {node.name} if isinstance(node, DEFINITION_NODES) else set()


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
