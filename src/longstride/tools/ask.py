from longstride.journal.records import Observation, Status
from longstride.policy.permissions import Action, Asking
from longstride.tools.registry import Context, Reach, Tool, ToolError, register

LONGEST_QUESTION = 20_000


@register(Reach.RUNTIME)
class Ask(Tool):
    """Ask the user a question. Work stops until they answer, which can take hours: ask only what you cannot find out
    or sensibly decide."""

    question: str

    def action(self, context: Context) -> Action:
        if not self.question.strip():
            raise ToolError("The question is empty.")
        if len(self.question) > LONGEST_QUESTION:
            raise ToolError(f"A question can have {LONGEST_QUESTION:,} characters. Put the details in a file.")
        return Asking(self.question)

    async def run(self, context: Context) -> Observation:
        return Observation(Status.OK, "the user answered", context.answer)
