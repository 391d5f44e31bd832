"""A model that is played by a generator: it yields each reply, and is sent what it was told."""

import json

from longstride.testing import call, say


def play(project, story, *flags):
    steps, over = story(), []

    def answer(request):
        try:
            return steps.send(request.last_message if request.turn else None)
        except StopIteration:
            over.append(True)
            return say("Done.")

    project.model.answer(answer)
    run = project.stride("run", "Do the task", "--json", "--no-check", *flags)
    assert over, run.out[-2000:] + run.err
    return run


def use(tool, /, **arguments):
    return call("use", name=tool, arguments=arguments)


def value(expression):
    """What a program is given."""
    told = yield call("program", code=f"import json\nprint(json.dumps({expression}))")
    assert told.startswith("[ok]"), told
    return json.loads(told.splitlines()[1])
