"""What a killed `follow` left, from a simulated chain. The files are never regenerated.

The snapshot, of version 2, has an open finding. The log holds the reorg that orphans it.
"""

import io
import json
import shutil
from pathlib import Path

from tests.pipelines import a_pipeline
from txhound.chain.networks import BSC
from txhound.models.bundle import load_bundle
from txhound.settings import Settings
from txhound.sources.history import read_history
from txhound_services.ingest.in_process import InProcess
from txhound_services.kafka.messages import Message
from txhound_services.kafka.raw import RawReader

RELEASED = Path(__file__).parent


def test_the_state_and_its_log_resume_with_the_closure_that_was_due(tmp_path):
    folder = shutil.copytree(RELEASED / "follow_v1", tmp_path / "copy")
    pipeline = a_pipeline(load_bundle(RELEASED / "v1/bundle"), undo_blocks=64, max_addresses=8)
    printed = io.BytesIO()

    trail = InProcess(pipeline, Settings(), folder / "state.npz", printed).trail()

    closure = json.loads(printed.getvalue())
    assert (closure["activity_id"], closure["unmapped"]["revision"]) == (3, 3)
    assert closure["evidences"]
    assert (trail.last_block, sorted(trail.hashes)) == (16, list(range(3, 17)))


def test_the_recording_is_read_without_its_orphans():
    history = read_history([RELEASED / "follow_v1/recording.jsonl"])

    assert history.records.transactions["block_number"].to_pylist() == [3, 4, 4]


def test_a_skip_is_still_read():
    header = b'{"kind":"skip","format_version":2,"chain":"bsc","first_block":2,"last_block":5}'

    (skip,) = RawReader(BSC).read(Message(0, header, b""))

    assert (skip.first_block, skip.last_block) == (2, 5)
