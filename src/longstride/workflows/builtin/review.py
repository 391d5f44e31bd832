"""Review a change from several angles, and keep only the findings that stand up to a refuter.

Args:
    base      a branch or commit to compare with. Default: what is not committed yet.
    angles    what each reviewer looks for, with `;` between. Default: correctness, edge cases, security, tests.
    refuters  how many agents try to refute each finding. Most of them must confirm it. Default 1.
"""

import json

ANGLES = [
    "correctness: wrong logic, and callers that the change breaks",
    "edge cases: empty, large or malformed input, failures, concurrency",
    "security: injection, missing checks of authority, leaked secrets",
    "tests: tests that were weakened, or that would pass with the code wrong",
]
SEVERITIES = ["high", "medium", "low"]
TEXT = {"type": "string"}


def record(**fields):
    return {"type": "object", "required": list(fields), "properties": fields}


def array(items):
    return {"type": "array", "items": items}


FINDING = record(path=TEXT, line={"type": "integer"}, severity={"enum": SEVERITIES}, fault=TEXT)
REVIEW = record(findings=array(FINDING), obstacle=TEXT)
GROUPS = record(groups=array(array({"type": "integer"})))
RULING = record(evidence=TEXT, confirmed={"type": "boolean"})

for name in args:
    if name not in ("base", "angles", "refuters"):
        raise ValueError(f"There is no arg `{name}`. There are: base, angles, refuters.")
angles = args.get("angles") or ANGLES
angles = [it.strip() for it in angles.split(";") if it.strip()] if isinstance(angles, str) else angles
if not angles or not str(args.get("refuters", 1)).isdigit() or int(args.get("refuters", 1)) < 1:
    raise ValueError("It takes at least one angle, and `refuters` is a number from 1.")
refuters = int(args.get("refuters", 1))

# Every task starts alike and ends in what varies, so that the provider can cache the start.
diff = f"git diff --merge-base {args['base']}" if args.get("base") else "git diff HEAD"
CHANGE = f"The change is what `{diff}` shows, and the new files that `git ls-files -o --exclude-standard` lists.\n"


async def review(angle):
    said = await agent(
        f"{CHANGE}Review it from the one angle below; other reviewers have the others. Report only faults that the "
        "change brings in, and no matters of taste. In `fault`, name an input or a state, and what then goes wrong. "
        "Leave `obstacle` empty, unless there is no change or you could not read it: then say why there.\n"
        f"Your angle is {angle}",
        role="review",
        schema=REVIEW,
    )
    if said["obstacle"].strip() and not said["findings"]:
        obstacles.append(said["obstacle"])
        raise RuntimeError(said["obstacle"])
    return [{key: it[key] for key in FINDING["required"]} for it in said["findings"]]


async def merged(findings):
    """The gravest of each group stands for it. The script sees to it that no finding is lost."""
    if len({it["path"] for it in findings}) == len(findings):
        return findings
    listed = "\n".join(f"{number}: {json.dumps(it, ensure_ascii=False)}" for number, it in enumerate(findings))
    try:
        said = await agent(
            "Findings are the same fault if one fix would mend them all. Judge by their words alone, with no tool. "
            f"Give the numbers of each such group, and leave out any that has no duplicate.\n{listed}\nGroup those.",
            role="explore",
            schema=GROUPS,
        )
    except RuntimeError as error:
        print(f"Duplicates were not merged. {error}")
        return findings
    repeats = set()
    for group in said["groups"]:
        repeats.update(sorted({it for it in group if 0 <= it < len(findings)})[1:])
    return [it for number, it in enumerate(findings) if number not in repeats]


async def refute(finding):
    return await agent(
        f"{CHANGE}A reviewer claims the fault below. Try to refute it: read the code and its callers, and run what "
        "would show it, if you can. Confirm it only if it is real and this change brings it in. Give your `evidence` "
        f"in a sentence or two.\n{finding['path']}:{finding['line']}: {' '.join(finding['fault'].split())}",
        role="review",
        schema=RULING,
    )


phase("review")
obstacles = []
reviews = await pipeline(angles, review)
not_reviewed = [angle for angle, found in zip(angles, reviews) if found is None]
if len(not_reviewed) == len(angles):
    raise RuntimeError(f"Nothing was reviewed. {obstacles[0] if obstacles else 'Each reviewer failed.'}")

phase("refute")
claimed = [it for found in reviews for it in found or []]
claimed = await merged(sorted(claimed, key=lambda it: SEVERITIES.index(it["severity"])))
rulings = await pipeline([it for it in claimed for _ in range(refuters)], refute)

findings, not_judged = [], []
for number, finding in enumerate(claimed):
    its = rulings[number * refuters : (number + 1) * refuters]
    ayes = [it for it in its if it and it["confirmed"]]
    if len(ayes) * 2 > refuters:
        findings.append({**finding, "evidence": ayes[0]["evidence"]})
    elif (len(ayes) + its.count(None)) * 2 > refuters:  # a refuter that failed has refuted nothing
        not_judged.append(finding)

{
    "verdict": "incomplete" if not_reviewed or not_judged else "faults" if findings else "clean",
    "findings": findings,
    "dropped": len(claimed) - len(findings) - len(not_judged),
    "not_reviewed": not_reviewed,
    "not_judged": not_judged,
}
