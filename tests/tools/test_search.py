import os
import shutil

import pytest

from longstride.testing import call


@pytest.fixture(params=["ripgrep", "git grep"])
def search(request, project):
    if request.param == "ripgrep":
        shutil.which("rg") or pytest.skip("ripgrep is not installed")
    else:
        (project.folder / "bin").mkdir()
        for name in ("bash", "bwrap", "git", "head", "true"):
            if found := shutil.which(name):
                (project.folder / "bin" / name).symlink_to(os.path.realpath(found))
        project.env["PATH"] = str(project.folder / "bin")

    def run(*queries, cwd=None):
        project.run(*(call("search", **query) for query in queries), cwd=cwd)
        return [project.told(n + 1) for n in range(len(queries))]

    return run


def test_patterns_globs_and_paths(project, search):
    project.write(
        {
            "src/a.py": "x = 1\nneedle_7 = '针'\r\n",
            "src/b: c.ts": "needle_8\n",
            ".github/ci.yml": "needle_9\n",
            "local/lib.py": "needle_0\n",
            "src/empty.py": "",
            "blob": b"\0needle_1",
        }
    )
    everywhere, by_glob, files, ignored, one_file, dash, nothing, bad = search(
        {"pattern": r"needle_\d"},
        {"pattern": "'针'$", "glob": "*.{py,js}"},
        {"glob": "src/**/*.py"},
        {"pattern": "needle", "path": "local"},
        {"pattern": "needle", "path": "src/b: c.ts"},
        {"pattern": "--help $(touch made)"},
        {"pattern": "haystack"},
        {"pattern": "("},
    )
    assert everywhere == (
        "[ok] 3 lines in 3 files\n.github/ci.yml\n1\tneedle_9\nsrc/a.py\n2\tneedle_7 = '针'\nsrc/b: c.ts\n1\tneedle_8"
    )
    assert by_glob.startswith("[ok] 1 line in 1 file\nsrc/a.py")
    assert files == "[ok] 2 files\nsrc/a.py\nsrc/empty.py"
    assert "local/lib.py" in ignored and "needle_8" in one_file
    assert dash == nothing == "[ok] nothing matches" and not project.has("made")
    assert bad.startswith("[failed]")


def test_a_flood_of_matches_is_cut_and_says_so(project, search):
    project.write({"many.txt": "needle\n" * 500_000, "wide.txt": "x" * 100_000 + "pin" + "y" * 100_000})
    many, wide = search({"pattern": "needle"}, {"pattern": "pin"})
    assert many.startswith("[ok] more than") and many.endswith("Narrow the search.") and len(many) < 20_000
    assert "xpiny" in wide and len(wide) < 500


def test_it_does_not_look_into_credentials(project, search):
    project.write({".aws/credentials": "needle", "notes.txt": "needle"}, under=project.home)
    [found] = search({"pattern": "needle", "path": str(project.home)})
    assert "notes.txt" in found and "credentials" not in found
