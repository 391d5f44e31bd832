import os

import pytest

pytestmark = pytest.mark.real

MANIFEST = '[package]\nname = "my-calc"\nversion = "0.1.0"\nedition = "2021"\n'
ADD = "pub fn add(a: i32, b: i32) -> i32 {{ {} }}\n#[test] fn adds() {{ assert_eq!(add(2, 3), 5); }}\n"


@pytest.fixture
def crate(project):
    project.needs("cargo")
    project.put({"Cargo.toml": MANIFEST + "[lib]\ndoctest = false\n"})
    return project


@pytest.mark.parametrize("options", ["-q >/dev/null", "-- --nocapture --test-threads=1"])
def test_every_kind_of_result_is_read(crate, options):
    more = '#[test] #[ignore = "slow"] fn later() {}\n#[test] #[should_panic] fn panics() { panic!() }'
    crate.put(
        {
            "Cargo.toml": '[workspace]\nmembers = ["calc"]\nresolver = "2"',
            "calc/Cargo.toml": MANIFEST,
            "calc/src/lib.rs": "/// ```\n/// my_calc::add(1, 1);\n/// ```\n" + ADD.format("a - b") + "mod more;",
            "calc/src/more.rs": more,
            "calc/tests/api.rs": '#[test] fn talks() { println!("hello"); }',
        }
    )
    checked = crate.check(f"cargo test --no-fail-fast {options}")
    assert {test.id: (test.file, test.status.value) for test in checked.report.tests} == {
        "calc/src/lib.rs::adds": ("calc/src/lib.rs", "failed"),
        "calc/src/lib.rs::more::later": ("calc/src/more.rs", "skipped"),
        "calc/src/lib.rs::more::panics": ("calc/src/more.rs", "passed"),
        "calc/tests/api.rs::talks": ("calc/tests/api.rs", "passed"),
        "calc/src/lib.rs::add (doc)": ("calc/src/lib.rs", "passed"),
    }
    assert (checked.code, checked.faults) == (101, "")
    assert "left: -1" in checked.report.tests[0].message or "nocapture" in options
    assert not (crate.root / "target").exists()


def test_another_tree_with_old_times_at_the_same_path_is_built_again(crate):
    for body, passes in (("a + b", True), ("a - b", False)):
        crate.put({"src/lib.rs": ADD.format(body)})
        os.utime(crate.root / "src/lib.rs", (1e9, 1e9))
        assert crate.check("cargo test").passed is passes


def test_a_recipe_still_finds_its_program_in_target(crate):
    crate.put({"src/lib.rs": ADD.format("a + b"), "src/main.rs": "fn main() {}"})
    assert crate.check("cargo test && cargo build && target/debug/my-calc").passed
    assert not list(crate.root.glob("target/**/.fingerprint/*"))


def test_a_cargo_named_by_its_path_is_read_from_the_output(crate):
    crate.put({"src/lib.rs": ADD.format("a + b")})
    assert crate.check(f"{crate.needs('cargo')} test").statuses == {"src/lib.rs::adds": "passed"}


def test_leaving_early_is_no_pass(crate):
    crate.put({"src/lib.rs": ADD.format("std::process::exit(0)")})
    checked = crate.check("cargo test")
    assert checked.code == 0 and "never finished" in checked.faults


def test_a_package_that_does_not_compile_has_failed(crate):
    crate.put({"src/lib.rs": ADD.format("c")})
    [test] = crate.check("cargo test").report.tests
    assert (test.id, test.status.value) == ("my-calc", "failed") and "cannot find value `c`" in test.message
