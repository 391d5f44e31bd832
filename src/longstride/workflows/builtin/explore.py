"""Try a task in several directions, each in its own checkout, and rank them by proof.

Args:
    task        what to achieve. Required.
    check       the command that proves it. Required.
    n           how many directions an agent thinks up, from 1 to 20. Default 3.
    directions  your own instead, with `;` between.
    land        `yes` brings the best into your files. Default `no`: `stride diff SESSION` prints any of them.
"""

for name in args:
    if name not in ("task", "check", "n", "directions", "land"):
        raise ValueError(f"There is no arg `{name}`. There are: task, check, n, directions, land.")
if not (args.get("task") and args.get("check")):
    raise ValueError('It needs a task, and a command to rank by: --arg task="…" --arg check="…".')
if not str(args.get("n", 3)).isdigit() or not 1 <= int(args.get("n", 3)) <= 20:
    raise ValueError("`n` is a number from 1 to 20.")
lands = str(args.get("land", "no")).lower()
if lands not in ("yes", "true", "no", "false"):
    raise ValueError("`land` is yes or no.")

# Every task starts alike and ends in what varies, so that the provider can cache the start.
TASK = f"The user wants this:\n{args['task']}\n\n"

directions = args.get("directions") or []
directions = [it.strip() for it in directions.split(";") if it.strip()] if isinstance(directions, str) else directions
if not directions:
    phase("think")
    n = int(args.get("n", 3))
    listed = {"type": "array", "items": {"type": "string", "pattern": "\\S"}, "minItems": 1, "maxItems": n}
    said = await agent(
        f"{TASK}It is done when `{args['check']}` passes. Read the code that this touches. Other agents will each try "
        "one direction, so those must differ in approach, and each must make sense alone, in a sentence or two.\n"
        f"Name {n} `directions`, or fewer if no more are worth trying.",
        role="explore",
        schema={"type": "object", "required": ["directions"], "properties": {"directions": listed}},
    )
    directions = said["directions"]


async def try_out(direction):
    tried = await attempt(
        f"{TASK}Other agents try other directions, so keep to yours: if it cannot work, say why, and do not turn "
        f"to another. Change no more than it needs.\nYour direction: {' '.join(direction.split())}",
        checks=args["check"],
    )
    return {"direction": direction, **tried}


def is_proved(tried):
    return tried["outcome"] == "verified" and tried["lines"] + len(tried["changed"]) > 0


phase("try")
attempts = [it for it in await pipeline(directions, try_out) if it]
# By what the runtime measured, and never by an agent's words: proved, most tests turned green, fewest lines.
attempts = sorted(attempts, key=lambda it: (not is_proved(it), -it["fixed"], it["lines"]))
best = attempts[0] if attempts and is_proved(attempts[0]) else None

landed = []
if not best:
    print("No direction made a change that passes the check.")
elif lands in ("yes", "true"):
    landed = await land(best)
else:
    print(f"Your files are as they were. `stride diff {best['session']} | git apply` takes the best.")

{
    "best": best and best["session"],
    "landed": landed,
    "ranking": [
        {"proved": is_proved(it), **{key: it[key] for key in ("direction", "session", "fixed", "lines", "changed")}}
        for it in attempts
    ],
}
