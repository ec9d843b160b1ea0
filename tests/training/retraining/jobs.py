from txhound.chain.addresses import to_hex
from txhound.chain.networks import ETHEREUM
from txhound_training.retraining.job import RetrainingJob


def a_job(folder, labels, **fields):
    usual = {
        "chain": ETHEREUM,
        "archive": str(folder / "archive"),
        "base_data": [],
        "labels": {to_hex(address): is_fraud for address, is_fraud in labels.items()},
        "recipe": {},
        "attack_steps": None,
        "least_holdout": 1,
        "most_rows": 10**6,
    }
    return RetrainingJob(**usual | fields)
