"""Reads a bundle and verifies its checksums and features, or writes one."""

import hashlib
import secrets
import shutil
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from txhound.bytecode.features import DEFINITIONS_VERSION as CODE_DEFINITIONS_VERSION
from txhound.errors import InputError
from txhound.models.manifest import (
    ATTRIBUTIONS_FILE,
    CODE_MODEL_FORMAT_VERSION,
    FORMAT_VERSION,
    MANIFEST_FILE,
    TOKEN_MODEL_FORMAT_VERSION,
    CodeModel,
    Manifest,
    TokenModel,
)
from txhound.tokens.features import DEFINITIONS_VERSION as TOKEN_DEFINITIONS_VERSION
from txhound.tokens.features import TOKEN_FEATURES
from txhound.wallets.features import DEFINITIONS_VERSION, WALLET_FEATURES

SHIPPED = Path(__file__).parent / "default"
MAX_FILE_BYTES = 512 * 2**20
TOO_LARGE = f"a bundle's files may be {MAX_FILE_BYTES >> 20} MiB at most"


@dataclass(frozen=True)
class Bundle:
    """A manifest with the contents of the files that it names, and where they were read from."""

    manifest: Manifest
    files: Mapping[str, bytes]
    folder: Path | None = None


class _Envelope(msgspec.Struct):
    format_version: int


def load_bundle(folder: Path | None = None) -> Bundle:
    """Load the bundle in `folder`, or the shipped one. Raise InputError if it cannot be trusted."""
    return read_bundle(folder or SHIPPED, _read)


def read_bundle(folder: Path, read: Callable[[Path], bytes]) -> Bundle:
    """Read and verify a bundle, using `read` to fetch each of its files."""
    manifest = _decode_manifest(read(folder / MANIFEST_FILE), folder / MANIFEST_FILE)
    files = {}
    for name in sorted(_needed_files(manifest) | manifest.sha256.keys()):
        files[name] = read(folder / name)
        if hashlib.sha256(files[name]).hexdigest() != manifest.sha256.get(name):
            raise InputError("damaged bundle: its checksum is not the manifest's", folder / name)
    return Bundle(manifest, files, folder)


def with_token_model(bundle: Bundle, model: TokenModel, files: Mapping[str, bytes]) -> Bundle:
    """Return the bundle with this token model in place of any other, under a new version."""
    manifest = msgspec.structs.replace(bundle.manifest, contracts=model)
    return _with_files(manifest, {**bundle.files, **{name: files[name] for name in model.files}})


def with_code_model(bundle: Bundle, model: CodeModel, files: Mapping[str, bytes]) -> Bundle:
    """Return the bundle with this attack-contract model in place of any other."""
    manifest = msgspec.structs.replace(bundle.manifest, code=model)
    return _with_files(manifest, {**bundle.files, model.file: files[model.file]})


def _with_files(manifest: Manifest, files: Mapping[str, bytes]) -> Bundle:
    """Return a bundle of the files that the manifest's models need, with their checksums."""
    files = {name: files[name] for name in sorted(_needed_files(manifest))}
    manifest = msgspec.structs.replace(
        manifest,
        format_version=CODE_MODEL_FORMAT_VERSION if manifest.code else TOKEN_MODEL_FORMAT_VERSION,
        sha256={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    )
    return Bundle(versioned(manifest), files)


def _needed_files(manifest: Manifest) -> set[str]:
    needed = {ATTRIBUTIONS_FILE, *(model.file for model in manifest.models)}
    return needed.union(*(model.files for model in (manifest.contracts, manifest.code) if model))


def versioned(manifest: Manifest) -> Manifest:
    """Return the manifest with a version that is a digest of all its other fields."""
    content = msgspec.json.encode(msgspec.structs.replace(manifest, version="0"))
    return msgspec.structs.replace(manifest, version=hashlib.sha256(content).hexdigest()[:12])


def with_token_model_of(donor: Bundle, bundle: Bundle) -> Bundle:
    """Return the bundle with the donor's token model, if the donor has one."""
    model = donor.manifest.contracts
    return with_token_model(bundle, model, donor.files) if model else bundle


def with_code_model_of(donor: Bundle, bundle: Bundle) -> Bundle:
    """Return the bundle with the donor's attack-contract model, if the donor has one."""
    model = donor.manifest.code
    return with_code_model(bundle, model, donor.files) if model else bundle


def bundle_files(bundle: Bundle) -> dict[str, bytes]:
    """Return a bundle's files in the order to write them, which puts the manifest last."""
    manifest = msgspec.json.format(msgspec.json.encode(bundle.manifest)) + b"\n"
    return {**bundle.files, MANIFEST_FILE: manifest}


def check_vacant(folder: Path) -> None:
    """Raise InputError unless the folder is missing or empty.

    Bundles are never overwritten: alerts name their version, and may need explaining later.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError("already exists and is not an empty folder", folder)


def save_bundle(bundle: Bundle, folder: Path) -> None:
    """Write a bundle to a new folder, which appears whole or not at all."""
    check_vacant(folder)
    target = folder.resolve()
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        temporary.mkdir(parents=True)
        for name, content in bundle_files(bundle).items():
            (temporary / name).write_bytes(content)
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", folder) from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _decode_manifest(content: bytes, path: Path) -> Manifest:
    try:
        version = msgspec.json.decode(content, type=_Envelope).format_version
        if version not in (FORMAT_VERSION, TOKEN_MODEL_FORMAT_VERSION, CODE_MODEL_FORMAT_VERSION):
            raise InputError(
                f"bundle format {version} is not one that this txhound reads: upgrade txhound", path
            )
        manifest = msgspec.json.decode(content, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"damaged bundle: {error}", path) from error
    _check_features(manifest, WALLET_FEATURES, DEFINITIONS_VERSION, path)
    if tokens := manifest.contracts:
        _check_features(tokens, TOKEN_FEATURES, TOKEN_DEFINITIONS_VERSION, path)
    if manifest.code and manifest.code.feature_definitions != CODE_DEFINITIONS_VERSION:
        raise InputError("its attack-contract model is of another txhound: upgrade it", path)
    return manifest


def _check_features(
    model: Manifest | TokenModel, known: Container[str], definitions: int, path: Path
) -> None:
    """Refuse a model that needs features we lack. None is ever redefined, so older ones work."""
    unknown = [name for name in model.feature_names if name not in known]
    if model.feature_definitions > definitions:
        lacking = f"version {model.feature_definitions}"
        raise InputError(f"needs features that this txhound lacks ({lacking}): upgrade it", path)
    if unknown:
        raise InputError(
            f"needs a feature that this txhound lacks ({unknown[0]!r}): upgrade txhound if the "
            "bundle is the newer of the two, or else train it again",
            path,
        )


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(TOO_LARGE, path)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read this part of the bundle: {error.strerror}", path) from error
