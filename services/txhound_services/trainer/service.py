"""Archives the raw topic and watches the scores, while a thread beside it runs retrainings."""

import threading
from collections.abc import Callable
from contextlib import suppress

from filelock import FileLock, Timeout

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.labels.store import open_store
from txhound.models.store import BundleStore
from txhound.settings import Settings
from txhound_services.kafka.batches import BatchHeader, read_batch_header
from txhound_services.kafka.bodies import decode_scores
from txhound_services.kafka.messages import BadMessageError, Message
from txhound_services.kafka.models.notices import TRAINER
from txhound_services.kafka.outages import InterruptedWaitError
from txhound_services.kafka.service import Handler, Service, ServiceContext
from txhound_services.kafka.topics import CHAIN_OF, Topic
from txhound_services.trainer.archiver import Archiver, Intercom
from txhound_services.trainer.retrainer import Retrainer, archive_folder, trainer_folder
from txhound_services.trainer.standing_labels import StandingLabels
from txhound_training.extra import require_train_extra
from txhound_training.retraining.archive import Archive
from txhound_training.retraining.job import recipe_with

_STEP_SECONDS = 2


class TrainerService(Service):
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
        self._only_trainer = FileLock(trainer_folder(settings) / "lock", timeout=0)
        try:
            self._only_trainer.acquire()
            self._archives = {c: Archive(archive_folder(settings) / c, c) for c in Chain}
        except Timeout as error:
            raise InputError("another trainer of this stream is running") from error
        except OSError as error:
            raise InputError(f"cannot be written: {error.strerror}", error.filename) from error
        self._intercoms = {chain: Intercom() for chain in Chain}
        self._fault: Exception | None = None

    def begin(self, context: ServiceContext) -> None:
        self._retrainer = Retrainer(context, self._intercoms[context.settings.trainer_chain])
        threading.Thread(target=self._retrain_when_due, args=[context], daemon=True).start()

    def open(self, context: ServiceContext, topic: Topic, partition: int) -> Handler:
        chain, settings = CHAIN_OF[partition], context.settings
        if topic is Topic.RAW:
            return Archiver(self._archives[chain], chain, settings, self._intercoms[chain])
        watched = self._retrainer if chain is settings.trainer_chain else None
        return _ScoreWatch(watched, lambda: self._fault)

    def _retrain_when_due(self, context: ServiceContext) -> None:
        settings, outage_retry = context.settings, context.outage_retry
        try:
            with open_store(trainer_folder(settings) / "labels.sqlite") as store:
                labels = outage_retry.retry(lambda: StandingLabels(settings, store))
                while not outage_retry.stopping.wait(_STEP_SECONDS):
                    try:
                        self._retrainer.step(labels.read())
                    except InputError as error:
                        self._retrainer.tell(f"held up: {error}")
        except InterruptedWaitError:
            return
        except Exception as error:
            self._fault = error


class _ScoreWatch(Handler):
    def __init__(self, retrainer: Retrainer | None, fault: Callable[[], Exception | None]) -> None:
        self._retrainer, self._fault = retrainer, fault

    def handle(self, message: Message) -> None:
        # What cannot be read is the alerter's to report.
        with suppress(BadMessageError):
            if self._retrainer and isinstance(header := read_batch_header(message), BatchHeader):
                self._retrainer.observe(
                    header.bundle, decode_scores(message.body).wallet_scores["score"]
                )

    def tick(self) -> None:
        # Only a handler's exception stops the process, and a trainer must not die in silence.
        if fault := self._fault():
            raise fault
