"""Make one change in many files: an agent a file, each in its own checkout, landing only under its check.

Args:
    change      what to do to each file. Required.
    files       paths or git globs, like `src/*.py`, with commas between. In a glob, `*` also matches `/`. Required.
    containing  a regular expression: only the files in which it is found.
    check       must pass for a file's change to land; `{file}` stands for its path.
                Default: the project's own tests must get no worse.
"""

for name in args:
    if name not in ("change", "files", "containing", "check"):
        raise ValueError(f"There is no arg `{name}`. There are: change, files, containing, check.")
files = args.get("files") or []
files = [it.strip() for it in files.split(",") if it.strip()] if isinstance(files, str) else files
if not (args.get("change") and files):
    raise ValueError('It needs a change, and where to make it: --arg change="…" --arg files="src/*.py".')


def quoted(word):
    plain = all(it.isalnum() or it in "/._-" for it in word)
    return word if plain else "'" + word.replace("'", "'\\''") + "'"


async def matching(patterns):
    """A script cannot look at the files itself, so it asks git. The mark tells a name from a complaint."""
    search = f"grep -lE --untracked -e {quoted(args['containing'])}" if args.get("containing") else ""
    listing = f"git -c core.quotePath=false {search or 'ls-files -co --exclude-standard'}"
    ran = await check(f"{listing} -- {' '.join(quoted(it) for it in patterns)} | sed 's/^/file /'", proves=False)
    lines = ran["output"].splitlines()
    for line in lines:
        if not line.startswith("file "):
            raise RuntimeError(f"The files could not be listed: {line}")
    return [line.removeprefix("file ") for line in lines]


async def change(file):
    # Every task starts alike and ends in what varies, so that the provider can cache the start.
    return await agent(
        f"This change is being made in many files, by one agent each:\n{args['change']}\n\n"
        "Make it in your file alone, since the others are being changed at the same time. If your file does not "
        f"need it, change nothing. Answer in one line.\nYour file: {file}",
        checks=args["check"].replace("{file}", quoted(file)) if args.get("check") else None,
        isolated=True,
    )


phase("find")
found = await matching(files)
if not found:
    raise ValueError(f"No file matches {', '.join(files)}" + (" and has that text." if args.get("containing") else "."))

phase("change")
answers = await pipeline(found, change)

{
    "done": {file: answer for file, answer in zip(found, answers) if answer is not None},
    "failed": [file for file, answer in zip(found, answers) if answer is None],
}
