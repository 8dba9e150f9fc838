"""Questions about Python's syntax trees: which names a piece of code needs, and which statements give them a value.

Nothing here runs the code or reads a file. Imports nothing heavy.
"""

import ast
from collections.abc import Iterable, Iterator
from types import CodeType

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def outline(node: object) -> str:
    """Like `ast.dump`, but without docstrings, or the fields that newer Pythons add to the same code."""
    if node is None or _is_a_docstring(node):
        return ""
    if isinstance(node, list):
        return "".join(map(outline, node))
    if not isinstance(node, ast.AST):
        return f"{node!r},"
    fields = ""
    for name, value in ast.iter_fields(node):
        text = outline(value)
        if text and name != "is_lazy":
            fields += f"{name}={text}"
    return f"{type(node).__name__}({fields})"


def _is_a_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def strings_in(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not _is_a_docstring(node):
        for child in ast.iter_child_nodes(node):
            yield from strings_in(child)


def free_names(node: ast.AST) -> set[str]:
    """The names that the code takes from outside. A test's `row` is not the `row` of a loop elsewhere in its file."""
    if isinstance(node, ast.Name):
        return {node.id}
    names = _free_names_in(ast.iter_child_nodes(node))
    if isinstance(node, _Comprehension):
        return names - _free_names_in(generator.target for generator in node.generators)
    if not isinstance(node, Function | ast.Lambda):
        return names
    own = {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
    if isinstance(node, Function):
        for statement in node.body:
            own |= _names_bound_by(statement)
    in_the_header = _free_names_in([node.args, *getattr(node, "decorator_list", ())])
    return (names - own) | in_the_header | _declared_global(node)


def _free_names_in(nodes: Iterable[ast.AST]) -> set[str]:
    names: set[str] = set()
    for node in nodes:
        names |= free_names(node)
    return names


def _declared_global(node: ast.AST) -> set[str]:
    return {name for inner in ast.walk(node) if isinstance(inner, ast.Global) for name in inner.names}


def _names_bound_by(node: ast.AST) -> set[str]:
    if isinstance(node, Definition):
        return {node.name}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    names: set[str] = set()
    if not isinstance(node, _Comprehension):
        for child in ast.iter_child_nodes(node):
            names |= _names_bound_by(child)
    return names


def statements_by_name(module: ast.Module) -> dict[str, list[ast.stmt]]:
    """For each of the module's own names, the statements that set it or change its value, such as `LIMITS["a"] = 9`."""
    found: dict[str, list[ast.stmt]] = {}
    for statement in module.body:
        for name in _names_bound_by(statement):
            found.setdefault(name, []).append(statement)
    for statement in module.body:
        for name, change in _changes_in(statement):
            if name in found:
                found[name].append(change)
    return found


def _changes_in(statement: ast.stmt) -> Iterator[tuple[str, ast.stmt]]:
    """The names that a module's statement changes, each with the code that does so.

    Of the functions, only pytest's hooks are sure to run before the cases. A test that appends to a list of results
    must not become a part of every other test.
    """
    is_a_hook = isinstance(statement, Function) and statement.name.startswith("pytest_")
    if isinstance(statement, Definition) and not is_a_hook:
        return
    outer_names = free_names(statement)
    for node in ast.walk(statement):
        match node:
            case ast.Assign(targets=[target]) | ast.AugAssign(target=target) | ast.Delete(targets=[target]):
                changed = target
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner))):
                changed = owner
            case _:
                continue
        while isinstance(changed, ast.Attribute | ast.Subscript):
            changed = changed.value
        if isinstance(changed, ast.Name) and changed.id in outer_names:
            yield changed.id, node if is_a_hook else statement


def is_definition_of(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno and _spans(node, code)
    if isinstance(node, Function):
        first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return node.name == code.co_name and first_line == code.co_firstlineno
    return False


def _spans(node: ast.Lambda, code: CodeType) -> bool:
    """Whether the lambda holds the code's last instruction. This tells lambdas on one line apart."""
    positions = [(line, column) for line, _, column, end_column in code.co_positions() if line and end_column]
    if not positions:
        return True
    start = (node.lineno, node.col_offset)
    end = (node.end_lineno, node.end_col_offset)
    return start <= max(positions) < end
