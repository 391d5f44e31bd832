import json

import pytest
from crew import Crew, makes, plan, todo, use
from scratch import eventually


@pytest.mark.parametrize("profile", ["default", "fine,periodic"])
def test_a_profile_changes_how_a_goal_is_cut_and_when_it_reports(project, profile):
    other, heard = profile != "default", project.folder / "heard"
    every = 1 if other else 0.01  # each report starts the hook
    project.configure(f'report_every = {every}\n[[hooks]]\non = "goal"\ncommand = "(cat; echo) >> {heard}"\n')

    def kinds():
        return (
            {json.loads(line)["kind"] for line in heard.read_text().split("\n")[:-1] if line}
            if heard.exists()
            else set()
        )

    def once_reported(request):
        eventually(lambda: "report" in kinds() or not other)
        return makes("a") + makes("b") + use("also", todo="b")

    crew = Crew(project)
    crew.script(plan=[plan(todo("a"), todo("b", "a"))], a=[once_reported])
    assert crew.do("new", "Ship it", "--profile", profile, "--json").code == 0
    result = crew.run().result
    assert ("Cut finely" in crew.told("plan", 0), "and no finer" in crew.told("plan", 0)) == (other, not other)
    assert len({it["session"] for it in result["todos"]}) == 1 + other and result["counts"] == {"done": 2}
    assert kinds() == ({"ended", "report"} if other else {"ended"})
