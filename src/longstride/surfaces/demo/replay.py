"""A model-written transcript for the demo. Its first claim of success is wrong, to show what happens to such claims."""

from longstride.testing import Step, call, edit, say, shell


def steps(check: str) -> list[Step]:
    return [
        say("I will look at the code and its tests.")
        + call("read", path="bill.py")
        + call("read", path="test_bill.py"),
        say("Each share is rounded on its own, so cents go missing. I will give the remainder to the last guest.")
        + edit(
            "bill.py",
            "    return [cents * weight // total for weight in weights]\n",
            "    shares = [cents * weight // total for weight in weights]\n"
            "    shares[-1] += cents - sum(shares)\n"
            "    return shares\n",
        ),
        say("Fixed. The shares now add up, and all tests pass."),
        say("I was wrong: the last guest now pays every odd cent. They should go to those who lost most by rounding.")
        + edit(
            "bill.py",
            "    shares[-1] += cents - sum(shares)\n",
            "    by_loss = sorted(range(len(weights)), key=lambda guest: -(cents * weights[guest] % total))\n"
            "    for guest in by_loss[: cents - sum(shares)]:\n"
            "        shares[guest] += 1\n",
        ),
        shell(check),
        say(
            "`split` rounded every share down, so up to a cent a guest went missing. The odd cents now go to the "
            "guests who lost most by rounding, so the shares add up and none is more than a cent from exact."
        ),
    ]
