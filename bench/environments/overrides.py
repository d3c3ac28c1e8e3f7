"""Validates the values of `--set` against a workload file's constants, and formats them for names."""

import ast
import hashlib
import itertools
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence

from adapters.worker.overrides import Assignment, find_assignments
from bench.errors import UsageError, build_unknown_name_error

MAX_COMBINATIONS = 64  # for each workload file
MAX_VALUE_CHARACTERS = 1000
MAX_LABEL_CHARACTERS = 48
# At the start of a string literal, after a separator in it, or in a URL without a host.
LOCAL_PATH = re.compile(r"""["',=\s](/|~[\w.-]*/|\.\./|file:/)[^"'/]*[^"'\s]|:///|:/[^/"']""")
BARE_WORD = re.compile(r'"(?!(?:True|False|None)")([A-Za-z_][\w./+-]*)"')
SCOPE_NODES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)


def parse_overrides(settings: Sequence[str], file_name: str, source: bytes) -> list[dict[str, str]]:
    """Return each combination of the `NAME=VALUE` in `settings`, as a Python literal by sorted name."""
    tree = ast.parse(source)
    literals: dict[str, dict[str, None]] = {}
    for setting in settings:
        name, separator, text = setting.partition("=")
        if not separator:
            raise UsageError(f"--set takes NAME=VALUE, not {setting!r}.")
        literal = _parse_value(text, _find_constant(name.strip(), file_name, tree), file_name)
        literals.setdefault(name.strip(), {})[literal] = None
    combination_count = math.prod(map(len, literals.values()))
    if combination_count > MAX_COMBINATIONS:
        raise UsageError(
            f"--set gives {combination_count:,} combinations of values, and the limit is {MAX_COMBINATIONS}."
        )
    names = sorted(literals)
    combinations = itertools.product(*(literals[name] for name in names))
    return [dict(zip(names, combination, strict=True)) for combination in combinations]


def format_settings(overrides: Mapping[str, str]) -> list[str]:
    """Return the values of `--set` to store. `PATH` replaces a local path, since runs are shared."""
    return [f"{name}={'PATH' if LOCAL_PATH.search(value) else value}" for name, value in overrides.items()]


def format_name_suffix(overrides: Mapping[str, str]) -> str:
    labels = ",".join(f"{name}={_format_label(literal)}" for name, literal in overrides.items())
    return f"[{labels}]" if labels else ""


def format_directory_suffix(overrides: Mapping[str, str]) -> str:
    """Use no character that is special in a path, a glob, a shell or a framework's option string."""
    if not overrides:
        return ""
    name_suffix = format_name_suffix(overrides)
    words = re.findall(r"[\w.]+", name_suffix, re.ASCII)
    return f"-{'_'.join(words)[:MAX_LABEL_CHARACTERS]}-{_hash_text(name_suffix)}"


def _format_label(literal: str) -> str:
    if LOCAL_PATH.search(literal):
        return f"PATH~{_hash_text(literal)}"
    label = match[1] if (match := BARE_WORD.fullmatch(literal)) else literal
    if len(label) > MAX_LABEL_CHARACTERS:
        return f"{label[: MAX_LABEL_CHARACTERS // 2]}~{_hash_text(literal)}"
    return label


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _find_constant(name: str, file_name: str, tree: ast.Module) -> Assignment:
    constants = {key: assignment for key, assignment in find_assignments(tree).items() if key.isupper()}
    lines = [line for bound_name, line in _iterate_bindings(tree) if bound_name == name]
    if len(lines) > 1 and name.isupper():
        raise UsageError(
            f"--set {name}: {file_name} assigns it in lines {lines[0]} and {lines[1]}. Assign it only once."
        )
    if name in constants:
        return constants[name]
    lines = lines or [line for node in ast.walk(tree) if (line := _get_binding_line(node, name))]
    if lines and name.isupper():
        raise UsageError(
            f"--set {name}: {file_name}, line {lines[0]}, is no top-level assignment of a constant. "
            f"Write `{name} = VALUE` as a statement outside any function, class or block."
        )
    if not constants:
        raise UsageError(f"--set {name}: {file_name} assigns no upper-case constant at the top level.")
    error = build_unknown_name_error("constant", name, constants, **{name.lower(): name.upper()})
    raise UsageError(f"--set {name}: {file_name}: {error}")


def _iterate_bindings(tree: ast.Module) -> Iterator[tuple[str, int]]:
    """Yield the name and line of each binding of a global variable that can run at import."""
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, node.lineno
        elif isinstance(node, ast.alias):
            yield node.asname or node.name, node.lineno
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            pending += reversed(node.orelse)
        elif not isinstance(node, SCOPE_NODES):
            pending += reversed(list(ast.iter_child_nodes(node)))


def _get_binding_line(node: ast.AST, name: str) -> int | None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name:
        return node.lineno
    return None


def _parse_value(text: str, constant: Assignment, file_name: str) -> str:
    """Return the literal for `text`, in one spelling for each value."""
    if len(text) > MAX_VALUE_CHARACTERS:
        raise UsageError(f"--set {constant.name}: the value has over {MAX_VALUE_CHARACTERS} characters.")
    expected_type = _infer_type(constant.value)
    accepted_types = {expected_type}
    is_optional = constant.annotation and re.search(r"\b(None|Optional)\b", ast.unparse(constant.annotation))
    if is_optional or constant.name == "MAX_GRAD_NORM":
        accepted_types.add(type(None))
    if ast.unparse(constant.value) == "0":  # as in `DROPOUT = 0`
        accepted_types.add(float)

    node = _parse_literal(text)
    value_type = type(ast.literal_eval(node)) if node else None
    if expected_type is str and value_type not in accepted_types:
        node = ast.Constant(text)
    elif node is None:
        raise UsageError(
            f"--set {constant.name}: {text!r} is not a Python literal, such as 4, 1e-3, True or (1, 2). "
            f"""Quote a string, as in --set '{constant.name}="text"'."""
        )
    elif expected_type is float and value_type is int:
        node = ast.Constant(float(str(ast.literal_eval(node))))  # `float(int)` can overflow
    elif expected_type and value_type not in accepted_types:
        raise UsageError(
            f"--set {constant.name}: {text!r} is not of type {expected_type.__name__}, "
            f"as the value in {file_name}, line {constant.value.lineno}, is."
        )
    literal = ast.unparse(node)
    # Double quotes are readable inside the single quotes of a shell command.
    return literal if '"' in literal or "\\" in literal else literal.replace("'", '"')


def _parse_literal(text: str) -> ast.expr | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # a bare word can resemble an invalid number
            node = ast.parse(text.strip(), mode="eval").body
        ast.literal_eval(node)
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return None
    return node


def _infer_type(value: ast.expr) -> type | None:
    """Return None, which accepts any literal, if `value` is None or is computed at import."""
    if isinstance(value, ast.JoinedStr):
        return str
    try:
        literal_value = ast.literal_eval(value)
    except (ValueError, TypeError):
        return None
    return None if literal_value is None else type(literal_value)
