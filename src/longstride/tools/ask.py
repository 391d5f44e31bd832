from longstride.journal.records import Observation, Status
from longstride.policy.permissions import Action, Asking
from longstride.tools.registry import Context, Reach, Tool, ToolError, register


@register(Reach.RUNTIME)
class Ask(Tool):
    """Ask the user a question. Work stops until they answer, which can take hours: ask only what you cannot find out
    or sensibly decide."""

    question: str

    def action(self, context: Context) -> Action:
        if not self.question.strip():
            raise ToolError("The question is empty.")
        return Asking(self.question)

    async def run(self, context: Context) -> Observation:
        return Observation(Status.OK, "the user answered", context.answer)
