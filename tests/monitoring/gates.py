from vlmgauge import Policy, Rule

_ONE_RULE = Policy(rules=[Rule(metric="corrupted_accuracy", max_drop=0.05)])


def stopped_gate(client, baseline, model, dataset, **options):
    options |= {"policy": _ONE_RULE, "early_stop": True}
    gate = client.wait(client.create_gate(baseline.id, model, dataset, **options).id)
    assert gate.state == "stopped_early"
    return gate
