"""`txhound serve trainer`: archives blocks and watches scores, while a thread runs retrainings."""

import itertools
import threading
from collections.abc import Callable
from contextlib import suppress

import structlog
from filelock import FileLock, Timeout

from txhound.chain.networks import NETWORKS
from txhound.errors import InputError
from txhound.labels.label import LabelKind, lasting, standing
from txhound.labels.store import LabelStore, open_store
from txhound.models.store import BundleStore
from txhound.settings import Settings
from txhound_services.kafka.batches import BatchHeader, read_batch_header
from txhound_services.kafka.bodies import decode_scores
from txhound_services.kafka.labels import LabelsTopic
from txhound_services.kafka.messages import BadMessageError, Message
from txhound_services.kafka.notices import TRAINER
from txhound_services.kafka.outages import InterruptedWaitError
from txhound_services.kafka.service import Handler, Service, ServiceContext
from txhound_services.kafka.topics import Topic, chain_partitions
from txhound_services.trainer.archiver import ArchiveControl, Archiver
from txhound_services.trainer.retrainer import Retrainer, archive_folder, trainer_folder
from txhound_training.recipe import require_train_extra
from txhound_training.retraining.archive import Archive
from txhound_training.retraining.job import recipe_with

_STEP_SECONDS = 2

log = structlog.get_logger()


class TrainerService(Service):
    """Consumes the raw and scores topics. Only one may run for a stream."""

    name = TRAINER
    reads = (Topic.RAW, Topic.SCORES)
    usual_port = 9475
    may_miss_expired = True

    def __init__(self, settings: Settings) -> None:
        require_train_extra()
        recipe_with(settings.trainer_recipe)
        BundleStore(settings)
        for path in settings.trainer_data:
            if not path.is_dir():
                raise InputError("trainer_data: this is not a folder", path)
        self._lock = FileLock(trainer_folder(settings) / "lock", timeout=0)
        try:
            self._lock.acquire()
            self._archives = {
                chain: Archive(archive_folder(settings) / chain, chain) for chain in NETWORKS
            }
        except Timeout as error:
            raise InputError("another trainer of this stream is running") from error
        except OSError as error:
            raise InputError(f"cannot be written: {error.strerror}", error.filename) from error
        self._controls = {chain: ArchiveControl() for chain in NETWORKS}
        self._thread_error: Exception | None = None

    def begin(self, context: ServiceContext) -> None:
        self._retrainer = Retrainer(context, self._controls[context.settings.trainer_chain])
        threading.Thread(target=self._retrain_when_due, args=[context], daemon=True).start()

    def open(self, context: ServiceContext, topic: Topic, partition: int) -> Handler:
        chain, settings = chain_partitions()[partition], context.settings
        if topic is Topic.RAW:
            return Archiver(self._archives[chain], chain, settings, self._controls[chain])
        watched = self._retrainer if chain == settings.trainer_chain else None
        return _ScoreObserver(watched, lambda: self._thread_error)

    def _retrain_when_due(self, context: ServiceContext) -> None:
        settings, outage_retry = context.settings, context.outage_retry
        try:
            with open_store(trainer_folder(settings) / "labels.sqlite") as store:
                labels = outage_retry.retry(lambda: _TrainingLabels(settings, store))
                while not outage_retry.stopping.wait(_STEP_SECONDS):
                    try:
                        self._retrainer.step(labels.read())
                    except InputError as error:
                        self._retrainer.report_status(f"held up: {error}")
        except InterruptedWaitError:
            return
        except Exception as error:
            self._thread_error = error


class _ScoreObserver(Handler):
    def __init__(
        self, retrainer: Retrainer | None, thread_error: Callable[[], Exception | None]
    ) -> None:
        self._retrainer, self._thread_error = retrainer, thread_error

    def handle(self, message: Message) -> None:
        # The alerter reports the messages that cannot be read.
        with suppress(BadMessageError):
            if self._retrainer and isinstance(header := read_batch_header(message), BatchHeader):
                scores = decode_scores(message.body).wallet_scores["score"]
                self._retrainer.observe(header.bundle, scores)

    def tick(self) -> None:
        # Only a handler's exception stops the process, and a trainer must not die in silence.
        if thread_error := self._thread_error():
            raise thread_error


class _TrainingLabels:
    """Follows the labels topic, and says which addresses count as fraud or as benign."""

    def __init__(self, settings: Settings, store: LabelStore) -> None:
        self._chain, self._store = settings.trainer_chain, store
        self._topic = LabelsTopic(settings, store)
        self._received: int | None = None
        self._labels: dict[str, bool] = {}

    def read(self) -> dict[str, bool]:
        """Return True for each fraud and False for each benign address.

        Services are left out, because a mixer is one.
        """
        unreadable = self._topic.unreadable
        self._topic.pull()
        if self._topic.unreadable > unreadable:
            log.warning("passing over unreadable labels", first=self._topic.first_fault)
        if self._topic.received != self._received:
            self._received = self._topic.received
            grouped = itertools.groupby(
                lasting(self._store.find()), key=lambda label: label.address
            )
            kinds = ((address, standing(group, self._chain)) for address, group in grouped)
            self._labels = {
                address: kind is LabelKind.FRAUD
                for address, kind in kinds
                if kind in (LabelKind.FRAUD, LabelKind.BENIGN)
            }
        return self._labels
