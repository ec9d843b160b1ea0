"""The trainer and the services that it feeds, as real processes on real Kafka."""

import threading
from contextlib import contextmanager
from dataclasses import asdict

import psutil
import pyarrow.compute as pc
import pytest
from msgspec.structs import replace

from tests.pipelines import a_pipeline, changed, findings_of
from tests.services.kafka.models.test_switching import catalog_of, version_of
from tests.services.kafka.stack import Stack
from tests.simulated_folders import write_folder
from tests.training.conftest import QUICK
from txhound.chain.networks import ETHEREUM
from txhound.chain.records import ChainBatch
from txhound.labels.store import stored_labels
from txhound.models.bundle import save_bundle
from txhound.models.store import BundleStore
from txhound.pipeline import Scorer
from txhound.settings import Settings
from txhound.simulator.chain import simulate
from txhound.sources.history import read_history
from txhound_services.kafka.notices import RetrainingNotice
from txhound_services.kafka.topics import Topic
from txhound_services.trainer.retrainer import RetrainingProcess
from txhound_training.recipe import Recipe

pytestmark = pytest.mark.training

SERVICES = ["features", "scorer", "scorer 2", "alerter", "trainer"]
# With less, and no self-play, the attack hides every fraud and the candidate is rejected.
OVERRIDES = {name: value for name, value in asdict(QUICK).items() if value != getattr(Recipe, name)}


def flagging_everybody(bundle):
    models = tuple(replace(model, weight=0.0) for model in bundle.manifest.models)
    return changed(bundle, version="weak", models=models, intercept=2.0, threshold=0.5)


def after(history, records):
    def moved(table):
        for name in ("block_number", "block_timestamp"):
            later = pc.add(table[name], pc.max(history.transactions[name]))
            table = table.set_column(table.schema.get_field_index(name), table.field(name), later)
        return table

    return ChainBatch(*map(moved, records.tables))


@contextmanager
def under_load(stack, records):
    """Blocks flow while the body runs, and the rest of them follow it."""
    done = threading.Event()
    batches = list(records.split(20))

    def send():
        for number, batch in enumerate(batches):
            done.wait(0.1 if number < len(batches) // 3 else None)
            stack.send(batch)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()


def statuses(stack):
    return " | ".join(event["doing"] for event in stack.events("trainer", "trainer"))


def test_labels_go_in_a_bundle_comes_out_and_the_scorers_swap_under_load_and_back(
    kafka, bundle, tmp_path, txhound
):
    weak, history = flagging_everybody(bundle), simulate(seed=11, users=250, days=20, frauds=45)
    later = after(history.records, simulate(seed=12, users=300, days=20, frauds=30).records)
    thirds = list(later.split(later.rows // 3 + 1))
    save_bundle(weak, tmp_path / "weak")
    write_folder(history, tmp_path / "history")
    settings = {
        "model": str(tmp_path / "weak"),
        "model_store": str(tmp_path / "store"),
        "trainer_recipe": OVERRIDES,
        "trainer_attack_steps": 1,
        "trainer_least_holdout": 3,
        "trainer_new_labels": len(history.labels),
        # Other tests would leave a child of the lowest priority no time at all.
        "trainer_nice": 0,
    }

    def models(*arguments, code=0):
        ending = txhound("models", *arguments, "--config", stack.config)
        assert ending.code == code, ending.err
        return ending.out + ending.err

    with Stack(tmp_path, kafka, **settings) as stack:
        stack.start(*SERVICES)
        stack.send(history.records)
        stack.wait(lambda: "too few labels" in statuses(stack), "the trainer to wait")
        labels = tmp_path / "history" / "labels.csv"
        assert txhound("labels", "import", labels, "--config", stack.config).code == 0
        (decision,) = stack.wait(lambda: stack.events("trainer", "retrained"), "a retraining")
        assert decision["outcome"] == "published", decision
        version = decision["candidate"]
        for scorer in ("scorer", "scorer 2"):
            stack.wait(lambda scorer=scorer: version in stack.log(scorer), "a warm-up")
        assert stack.members("scorer") == 2
        assert f"{version}  in shadow on ethereum" in models()

        with under_load(stack, thirds[0]):
            assert f"ethereum: {version} from block" in models("promote")
        save_bundle(changed(bundle, version="rotten"), tmp_path / "rotten")
        models("publish", tmp_path / "rotten", "--no-shadow")
        (tmp_path / "store" / "rotten" / "gcn.onnx").write_bytes(b"rot")
        with under_load(stack, thirds[1]):
            assert "its checksum is not" in models(
                "promote", "rotten", "--chain", "ethereum", code=2
            )
        stack.drain(["features"])
        assert stack.stop("features") == 0
        stack.start("features")
        stack.wait(lambda: stack.events("features", "using bundle"), "the restart")
        with under_load(stack, thirds[2]):
            assert "ethereum: weak from block" in models("rollback")
        stack.drain()

        shown, listed = models("show", version), models("list")
        alerts, schedule = stack.alerts(), catalog_of(stack).schedules()[ETHEREUM]
        assert len(stack.messages(Topic.DEAD_LETTERS)) == 1

    assert [switch.bundle.version for switch in schedule.switches] == ["weak", version, "weak"]
    pipeline = a_pipeline(weak)
    expected = findings_of(pipeline, history.records)
    expected += pipeline.relabel(stored_labels(stack.settings))
    ends = [switch.from_block - 1 for switch in schedule.switches[1:]]
    for switch, end in zip(schedule.switches, [*ends, None], strict=True):
        used = BundleStore(stack.settings).get(switch.bundle)
        pipeline.scorer = Scorer(used, stack.settings)
        pipeline.alerter.use(used)
        expected += (found := findings_of(pipeline, later.between(switch.from_block, end)))
        assert found or switch is schedule.switches[0]
    assert [(a["finding_info"]["uid"], version_of(a)) for a in alerts.values()] == [
        (finding.uid, finding.bundle_version) for finding in expected
    ]
    retrained = BundleStore(stack.settings).get(schedule.switches[1].bundle)
    assert retrained.manifest.contracts == weak.manifest.contracts
    assert all(retrained.files[name] == weak.files[name] for name in weak.manifest.contracts.files)
    assert "Tokens (unchanged): no labelled ones" in shown
    assert "Contract models token_trees, dlg_gnn" in shown
    assert "recall under attack" in shown
    assert "weak  active on" in listed
    assert "rotten  refused" in listed
    archive = stack.settings.state_dir / stack.settings.stream / "archive" / "ethereum"
    assert read_history([archive]).records.transactions == history.records.transactions


def test_a_trainer_killed_while_it_trains_leaves_no_child_and_rests(
    kafka, simulated_folder, tmp_path
):
    settings = {"trainer_data": [str(simulated_folder)], "trainer_schedule_hours": 1e-9}
    with Stack(tmp_path, kafka, **settings) as stack:
        stack.start("trainer")
        (started,) = stack.wait(lambda: stack.events("trainer", "retraining"), "a retraining")
        child = psutil.Process(started["pid"])
        stack.wait(lambda: child.num_threads() > 1, "the child to begin")
        assert (child.nice(), len(child.cpu_affinity())) == (19, 1)

        stack.kill("trainer")

        def has_ended():
            try:
                return child.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        stack.wait(has_ended, "the child to end")
        stack.start("trainer")
        stack.wait(lambda: "resting until" in statuses(stack), "the trainer to rest")
        assert stack.events("trainer", "retraining") == []
        (decision,) = catalog_of(stack).all(RetrainingNotice)
        assert (decision.outcome, decision.trigger) == ("failed", "the schedule")
        assert "was stopped" in decision.reason


def test_a_retraining_that_overruns_is_stopped(tmp_path):
    child = RetrainingProcess(tmp_path, Settings(trainer_timeout_hours=1e-12))

    assert "was stopped after" in child.exit_reason()
    assert not psutil.pid_exists(child.pid)
