"""Where tests and their runners' settings usually live. The patterns are gitignore's."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pathspec import GitIgnoreSpec

Matcher = Callable[[str], bool]


def matcher(patterns: Iterable[str]) -> Matcher:
    return GitIgnoreSpec.from_lines(patterns).match_file


def _table(patterns: str) -> Matcher:
    """`.JS` stands for each ending of JavaScript and TypeScript."""
    endings = (".js", ".jsx", ".cjs", ".mjs", ".ts", ".tsx", ".cts", ".mts")
    return matcher(dict.fromkeys(pattern.replace(".JS", ending) for pattern in patterns.split() for ending in endings))


is_installed = _table("node_modules/ site-packages/ /vendor/")

is_test = _table("""
    test/ tests/ Tests/ spec/ e2e/ cypress/ /testing/ /t/ *.Tests/ *_tests/ *-tests/ __tests__/
    **/src/*Test/ **/src/testFixtures/ /features/steps/ /features/step_definitions/ *.feature *.bats
    testdata/ test_data/ test-data/ /fixtures/ __fixtures__/ /snapshots/ __snapshots__/ *.snap *.ambr *.golden
    test_*.py *_test.py *_tests.py test.py tests.py
    *.test.JS *.spec.JS *.test-d.JS *[-_]test.JS test.JS test-*.JS
    *_test.go tests.rs test.rs *_test.rs *_tests.rs
    *Test.java *Tests.java *Test.kt *Test.scala *Tests.cs *Test.php *Tests.swift
    *_test.c test_*.c *_test.cc *_unittest.cc *_test.cpp test_*.cpp
    *_test.rb test_*.rb *_spec.rb *_test.sh test_*.sh *_spec.lua *_test.exs *_test.dart
""")

# pytest passes over any folder that looks like an environment, hence pyvenv.cfg.
is_settings = _table("""
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml noxfile.py .coveragerc
    pyvenv.cfg **/conda-meta/history
    jest.config.* jest.*.config.* jest.setup.* jest-setup.* jest-preset.* setupTests.* __mocks__/
    vitest.config.* vitest.*.config.* vitest.workspace.* vitest.projects.* vitest.setup.* vite.config.*
    babel.config.* .babelrc .babelrc.* .swcrc .mocharc.* .nycrc* .c8rc* karma.conf.* ava.config.*
    playwright.config.* cypress.config.* bunfig.toml node.config.json .rspec phpunit.xml*
    **/.cargo/config **/.cargo/config.toml **/.config/nextest.toml rust-toolchain rust-toolchain.toml go.work
""")

# These act on every program of their language, so they count even where there was no test yet.
is_hook = _table("""
    **/.stride/config.toml sitecustomize.py* sitecustomize/ usercustomize.py* usercustomize/
    .pnpmfile.cjs **/.yarn/plugins/ **/.yarn/releases/
    **/node_modules/jest **/node_modules/jest-* **/node_modules/@jest **/node_modules/expect
    **/node_modules/vitest **/node_modules/@vitest **/node_modules/chai
    **/node_modules/.bin/jest **/node_modules/.bin/vitest **/node_modules/.bin/node **/node_modules/.bin/npm
""")

RUNNER_MODULES = frozenset({"pytest", "_pytest", "pluggy", "iniconfig", "py", "unittest", "xdist", "tox", "coverage"})


@dataclass(frozen=True)
class Tool:
    """A tool whose settings are protected only when a check runs it."""

    files: str = ""
    pyproject: str = ""  # its tables under [tool]
    setup_cfg: str = ""
    package_json: str = ""
    cargo: str = ""


_PYRIGHT = Tool("pyrightconfig.json", pyproject="pyright basedpyright")
_TYPESCRIPT = Tool("tsconfig*.json jsconfig.json")
TOOLS = {
    "ruff": Tool("ruff.toml .ruff.toml", pyproject="ruff"),
    "mypy": Tool("mypy.ini .mypy.ini", pyproject="mypy", setup_cfg="mypy*"),
    "pyright": _PYRIGHT,
    "basedpyright": _PYRIGHT,
    "ty": Tool("ty.toml", pyproject="ty"),
    "flake8": Tool(".flake8", pyproject="flake8", setup_cfg="flake8"),
    "pylint": Tool("pylintrc .pylintrc", pyproject="pylint", setup_cfg="pylint*"),
    "black": Tool(pyproject="black"),
    "isort": Tool(".isort.cfg", pyproject="isort", setup_cfg="isort"),
    "bandit": Tool(".bandit", pyproject="bandit"),
    "lint-imports": Tool(".importlinter", pyproject="importlinter", setup_cfg="importlinter*"),
    "pre-commit": Tool(".pre-commit-config.yaml"),
    "eslint": Tool("eslint.config.* .eslintrc* .eslintignore", package_json="eslintConfig eslintIgnore"),
    "prettier": Tool("prettier.config.* .prettierrc* .prettierignore", package_json="prettier"),
    "biome": Tool("biome.json biome.jsonc"),
    "oxlint": Tool(".oxlintrc.json"),
    "tsc": _TYPESCRIPT,
    "vue-tsc": _TYPESCRIPT,
    "turbo": Tool("turbo.json"),
    "nx": Tool("nx.json project.json"),
    "task": Tool("Taskfile.y*ml taskfile.y*ml"),
    "rake": Tool("Rakefile"),
    "golangci-lint": Tool(".golangci.*"),
    "staticcheck": Tool("staticcheck.conf"),
    "cargo clippy": Tool("clippy.toml .clippy.toml", cargo="lints workspace.lints"),
    "cargo fmt": Tool("rustfmt.toml .rustfmt.toml"),
    "shellcheck": Tool(".shellcheckrc"),
    "rubocop": Tool(".rubocop*.yml"),
}
