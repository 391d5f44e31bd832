"""Whether a file can change how the tests that were already there run."""

import ast
import posixpath
import re
import warnings

from longstride.proof.protection.files import Files, text

_GO_RUNS_FIRST = re.compile(r"^[^\S\n]*func\s+(?:TestMain|init)\s*\(|^var\s+_\s*=", re.M)

_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?$")
_GRIPS_RUNNER = re.compile(
    r"""(?:\bfrom|\bimport|\brequire)\s*+\(?\s*["'](?:vitest|@vitest/|@jest/|expect["']|chai["']|node:test)
    |\bexpect\s*\.\s*(?:extend|addEqualityTesters|addSnapshotSerializer|setState)|\bjest\s*\.\s*\w+\(|jest-matchers
    |\b(?:global|globalThis|window)\s*(?:\.|\[|,)\s*["']?(?:expect|test|it|describe)\b
    |^[ \t]*(?:expect|test|describe)\s*=[^=>]
    |\bassert(?:/strict)?["')]*(?:\.\w+|\[[^]]{0,200}\]){1,20}\s*=[^=]
    |\bObject\.\w+\(\s*(?:require\(["'](?:node:)?)?(?:assert|expect)\b""",
    re.M | re.X,
)


def newly_grips_runner(path: str, base: Files, now: Files) -> bool:
    """For source that is no test. In JavaScript it shares its globals and its assertions with the tests."""
    if not _JAVASCRIPT.search(path):
        return False
    return bool(_GRIPS_RUNNER.search(text(now, path))) and not _GRIPS_RUNNER.search(text(base, path))


def reaches_other_tests(path: str, source: str) -> bool:
    """For a new file among the tests. JavaScript's and Rust's test files each run apart from the others."""
    if path.endswith("_test.go"):
        return bool(_GO_RUNS_FIRST.search(source))
    if not path.endswith(".py") or (tree := _parse(source)) is None:
        return False
    if posixpath.basename(path) == "__init__.py":
        return any(not _is_docstring(statement) for statement in tree.body)
    return _patches(tree)


def only_offers_fixtures(source: str) -> set[str] | None:
    """The names of a conftest's fixtures, if it does nothing to a test that asks for none of them."""
    tree = _parse(source)
    if tree is None or _patches(tree) or re.search(r"\bautouse\b|\bpytest_\w+|\bcollect_ignore|\bname\s*=", source):
        return None
    plain = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef)
    if not all(isinstance(statement, plain) or _is_docstring(statement) for statement in tree.body):
        return None
    return {statement.name for statement in tree.body if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef)}


def _parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # It may be of a newer Python than ours, and so must be taken to do anything.
        return ast.parse("exec(source)") if source.strip() else None


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _naming_a_patch(nodes: list[ast.AST]) -> set[ast.AST]:
    """Those with that word anywhere in them. Each of `nodes` comes before its children."""
    found: set[ast.AST] = set()
    for node in reversed(nodes):
        named = any(isinstance(it, str) and "patch" in it for _, it in ast.iter_fields(node))
        if named or not found.isdisjoint(ast.iter_child_nodes(node)):
            found.add(node)
    return found


def _patches(tree: ast.Module) -> bool:
    """Whether it changes something that it imported, other than by the means that undo themselves."""
    nodes = list(ast.walk(tree))
    patches = _naming_a_patch(nodes)
    imported = {(node.asname or node.name).partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
    for node in nodes:
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            owner: ast.expr = node
            while isinstance(owner, ast.Attribute | ast.Subscript | ast.Call):
                owner = owner.func if isinstance(owner, ast.Call) else owner.value
            if isinstance(owner, ast.Name) and owner.id in {*imported, "__import__"}:
                return True
        if isinstance(node, ast.Name) and node.id in ("setattr", "exec", "pytest_plugins"):
            return True
        if isinstance(node, ast.Attribute) and node.attr == "start" and node.value in patches:
            return True
    return False
