"""Goals: graphs of todos that outlive every process. Pure rules decide, and runners carry that out.

Imports `agent` and all below it. `state`, `rules`, `ledger` and `status` import no agent, so that looking is quick.
"""
