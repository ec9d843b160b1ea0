import secrets
import threading

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tests.library.models.flawed import giving_nan, unexplainable, unloadable
from tests.pipelines import changed
from txhound.errors import InputError
from txhound.models.manifest import Pin
from txhound.models.smoke_test import smoke_test
from txhound.models.store import BundleStore, MissingBundleError
from txhound.settings import Settings
from txhound.state.object_store import StoreUnavailableError


@pytest.fixture
def memory_url():
    yield f"memory://{secrets.token_hex(4)}"
    MemoryFileSystem.store.clear()


@pytest.fixture(params=["folder", "object store"])
def url(request, tmp_path, memory_url):
    return str(tmp_path / "store") if request.param == "folder" else memory_url


def a_store(folder, url, **settings):
    return BundleStore(Settings(state_dir=folder, model_store=url, **settings))


def overwrite(url, content):
    with fsspec.open(url, "wb") as file:
        file.write(content)


def test_what_one_machine_publishes_another_fetches_and_keeps(url, bundle, tmp_path):
    pin = Pin.of(bundle.manifest)
    a_store(tmp_path / "one", url).publish(bundle)

    fetched = a_store(tmp_path / "two", url).get(pin)

    assert (fetched.manifest, fetched.files) == (bundle.manifest, bundle.files)
    assert a_store(tmp_path / "two", None).get(pin).files == bundle.files


def test_a_damaged_bundle_is_refused_until_it_is_published_again(url, bundle, tmp_path):
    store, pin = a_store(tmp_path, url), Pin.of(bundle.manifest)
    store.publish(bundle)
    overwrite(f"{url}/{pin.version}/gcn.onnx", b"rot")

    with pytest.raises(InputError, match=r"gcn\.onnx: damaged bundle: its checksum"):
        store.get(pin)
    store.publish(bundle)

    assert store.get(pin).files == bundle.files


def test_a_damaged_copy_is_fetched_again(url, bundle, tmp_path):
    store, pin = a_store(tmp_path, url), Pin.of(bundle.manifest)
    store.publish(bundle)
    store.get(pin)
    (tmp_path / "_bundles" / pin.version / "gcn.onnx").write_bytes(b"rot")

    assert store.get(pin).files == bundle.files


def test_an_edit_under_the_same_version_neither_replaces_nor_passes_for_it(url, bundle, tmp_path):
    store, edited = a_store(tmp_path, url), changed(bundle, threshold=0.5)
    store.publish(edited)

    with pytest.raises(InputError, match="give it a new version"):
        store.publish(bundle)
    with pytest.raises(InputError, match="edited after publication"):
        store.get(Pin.of(bundle.manifest))


@pytest.mark.parametrize("files_written", [0, 2, 3])
def test_an_upload_that_breaks_off_leaves_no_bundle_and_can_be_repeated(
    memory_url, bundle, tmp_path, monkeypatch, files_written
):
    store, pin = a_store(tmp_path, memory_url), Pin.of(bundle.manifest)
    sound, turns = MemoryFileSystem.pipe_file, iter(range(files_written))

    def upload(*arguments):
        if next(turns, None) is None:
            raise ConnectionError("reset")
        sound(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(MemoryFileSystem, "pipe_file", upload)
        with pytest.raises(StoreUnavailableError, match="ConnectionError: reset"):
            store.publish(bundle)

    with pytest.raises(MissingBundleError):
        store.get(pin)
    store.publish(bundle)
    assert store.get(pin).files == bundle.files


@pytest.mark.parametrize(
    "url",
    [
        "memory://me:hunter2@bucket/models",
        "memory://me:a/hunter2@bucket/models",
        "memory://bucket/models?sig=hunter2",
        "memory://bucket/models?user=a@b&sig=hunter2",
        "nonsense://me:hunter2@bucket",
    ],
)
def test_no_error_shows_a_secret_of_the_url(url, tmp_path, monkeypatch):
    def refuse(_files, path):
        raise PermissionError(f"denied: {path}")

    monkeypatch.setattr(MemoryFileSystem, "info", refuse)

    with pytest.raises(InputError, match=r"denied|not known") as refusal:
        a_store(tmp_path, url).get(Pin("any"))

    assert "hunter2" not in f"{refusal.value} {refusal.value.__cause__}"


def test_a_store_that_hangs_is_given_up(memory_url, tmp_path, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(MemoryFileSystem, "info", lambda *_: released.wait())

    with pytest.raises(StoreUnavailableError, match="did not finish"):
        a_store(tmp_path, memory_url, model_store_seconds=0.05).get(Pin("any"))
    released.set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (unloadable, "a model fails"),
        pytest.param(giving_nan, "gcn gives NaN", marks=pytest.mark.training),
        (unexplainable, "on wallets"),
    ],
)
def test_the_smoke_test_finds_what_checksums_cannot(bundle, spoil, cause):
    smoke_test(bundle)

    with pytest.raises(InputError, match=cause):
        smoke_test(spoil(bundle))
