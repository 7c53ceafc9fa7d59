"""A roll of a group with generated bootstrap, beside the renaming of a queue's policy."""

import shutil
import time
from pathlib import Path

from campaigns.rerunning import deploy
from support import fleets


def queue(policy, denied):
    document = {"Statement": [{"Effect": "Deny", "Principal": "*", "Action": denied}]}
    properties = {"Queues": [{"Ref": "Jobs"}], "PolicyDocument": document}
    owner = {"Type": "AWS::SQS::QueuePolicy", "Properties": properties}
    return {"template": {"Resources": {"Jobs": {"Type": "AWS::SQS::Queue"}, policy: owner}}}


def play(site, faulty, rolls_back):
    shutil.copytree(
        Path(__file__).parents[1] / "docs_files/README", site.folder, dirs_exist_ok=True
    )
    tiers = {
        "db": {"template": "db.yaml", "bootstrap": {"Server": {"configure": "db-start.sh"}}},
        "web": {
            "template": "web.yaml",
            "parameters": {"ImageId": "${{ inputs.image }}"},
            "bootstrap": {"Group": {"configure": "web-start.sh", "configure_after": ["db"]}},
            "rollout": {"Group": {"batches": [1, "50%"]}},
            "ready": [{"target_health": "Targets"}],
        },
    }
    top = {"inputs": {"image": {}}, "defaults": {"capabilities": ["CAPABILITY_IAM"]}}
    site.blueprint(tiers | {"queue": queue("Old", "sqs:PurgeQueue")}, **top)
    site.deployed({"image": fleets.OLD})
    since = time.time()
    site.scenario(**faulty, **fleets.scenario(bad={"fail": "configure"}))
    site.blueprint(tiers | {"queue": queue("New", "sqs:DeleteQueue")}, **top)
    at_once = deploy(site, rolls_back, {"image": fleets.BAD if rolls_back else fleets.NEW})

    assert fleets.running(site) == [fleets.OLD if rolls_back else fleets.NEW] * 4
    assert (fleets.lowest(site, since), fleets.settings(site)) == (4, (4, 8, 4, []))
    writes = [call for call in site.box.calls if call.action == "SetQueueAttributes"]
    policies = [call.params["Attributes"]["Policy"] for call in writes if call.outcome == "ok"]
    assert all(policies) and ("Purge" in policies[-1]) == rolls_back
    return at_once
